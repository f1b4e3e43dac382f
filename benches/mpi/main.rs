//! Times two ranks of Quadrille, Open MPI and MPICH by one method, and prints the ratios.
//!
//!     OPEN_MPI=PREFIX MPICH=PREFIX cargo bench --bench mpi [-- shm|tcp]
//!
//! Each prefix holds `bin/mpicc` and `bin/mpirun`. The method is described in `mpi_peer.c`.

mod rank;

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use quadrille_exec::Backend;
use quadrille_schedule::Collective;

/// The three take turns this many times, and each point is the median.
const ROUNDS: usize = 5;

type Timings = BTreeMap<(Collective, u64), Vec<f64>>;

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    if let [flag, backend] = &arguments[..]
        && flag == "--rank"
    {
        return rank::main(backend.parse()?);
    }
    let (Some(open_mpi), Some(mpich)) = (env::var_os("OPEN_MPI"), env::var_os("MPICH")) else {
        println!("not run: set OPEN_MPI and MPICH to where they are installed");
        return Ok(());
    };
    let beside = |name| env::current_exe().map(|path| path.with_file_name(name));
    let open_mpi = Mpi::compile(open_mpi.into(), beside("open_mpi_peer")?)?;
    let mpich = Mpi::compile(mpich.into(), beside("mpich_peer")?)?;
    let mut backends: Vec<Backend> = arguments.iter().flat_map(|text| text.parse()).collect();
    if backends.is_empty() {
        backends = vec![Backend::Shm, Backend::Tcp];
    }
    for backend in backends {
        let mut commands = contenders(&open_mpi, &mpich, backend)?;
        let mut timings = [(); 3].map(|()| Timings::new());
        for _ in 0..ROUNDS {
            for (command, timings) in commands.iter_mut().zip(&mut timings) {
                record(&output(command)?, timings)?;
            }
        }
        report(backend, timings);
    }
    Ok(())
}

struct Mpi {
    prefix: PathBuf,
    peer: PathBuf,
}

impl Mpi {
    fn compile(prefix: PathBuf, peer: PathBuf) -> Result<Self> {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/mpi/mpi_peer.c");
        let mut compiler = Command::new(prefix.join("bin/mpicc"));
        compiler.envs([("OMPI_CC", "cc"), ("MPICH_CC", "cc")]);
        compiler.arg(format!("-Wl,-rpath,{}/lib", prefix.display()));
        output(compiler.arg("-O2").arg(source).arg("-o").arg(&peer))?;
        Ok(Self { prefix, peer })
    }

    fn launch(&self, flags: &str) -> Command {
        let mut command = Command::new(self.prefix.join("bin/mpirun"));
        command
            .args(["-np", "2", "--bind-to", "core"])
            .args(flags.split_whitespace());
        command
    }
}

/// Ours, Open MPI's and MPICH's, each with a core to a rank.
fn contenders(open_mpi: &Mpi, mpich: &Mpi, backend: Backend) -> Result<[Command; 3]> {
    let (open_mpi_flags, mpich_flags) = match backend {
        Backend::Tcp => (
            "--mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include lo",
            "-genv MPIR_CVAR_NOLOCAL 1 -genv FI_PROVIDER tcp -genv FI_TCP_IFACE lo \
             -genv UCX_TLS tcp,self -genv UCX_NET_DEVICES lo",
        ),
        _ => ("", ""),
    };
    let mut commands = [
        open_mpi.launch("--allow-run-as-root"),
        open_mpi.launch(&format!("--allow-run-as-root {open_mpi_flags}")),
        mpich.launch(mpich_flags),
    ];
    commands[0]
        .arg(env::current_exe()?)
        .args(["--rank", &backend.to_string()]);
    commands[1].arg(&open_mpi.peer);
    commands[2].arg(&mpich.peer);
    Ok(commands)
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("{command:?}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed:\n{errors}");
    Ok(String::from_utf8(output.stdout)?)
}

fn record(table: &str, timings: &mut Timings) -> Result<()> {
    for line in table.lines() {
        if let [name, bytes, microseconds] = line.split('\t').collect::<Vec<_>>()[..]
            && let Ok(collective) = name.parse()
        {
            let point = timings.entry((collective, bytes.parse()?));
            point.or_default().push(microseconds.parse()?);
        }
    }
    Ok(())
}

fn report(backend: Backend, mut timings: [Timings; 3]) {
    println!("\n{backend}, 2 ranks, microseconds");
    println!("collective      bytes  quadrille   Open MPI      MPICH  ratio");
    let mut ratios = Vec::new();
    for point in Vec::from_iter(timings[0].keys().copied()) {
        let [ours, open_mpi, mpich] = timings.each_mut().map(|timings| {
            let times = timings.get_mut(&point).expect("all time the same points");
            times.sort_by(f64::total_cmp);
            times[times.len() / 2]
        });
        let ((collective, bytes), ratio) = (point, ours / open_mpi.min(mpich));
        println!("{collective:10} {bytes:10} {ours:10.2} {open_mpi:10.2} {mpich:10.2} {ratio:6.2}");
        ratios.push(ratio);
    }
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    let worst = ratios.iter().copied().fold(0.0, f64::max);
    println!("over the better MPI: geometric mean {mean:.2}, worst {worst:.2}");
}
