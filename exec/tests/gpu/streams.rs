//! Calls keep their place on the caller's stream.

use std::process::Stdio;
use std::ptr::null_mut;
use std::time::{Duration, Instant};
use std::{env, thread};

use cudarc::driver::sys::{self as cuda, CUresult::CUDA_SUCCESS};
use quadrille_exec::{Backend, Communicator, DeviceMemory, ErrorKind, Request};
use quadrille_stand_ins::Installation;

use crate::job::{self, OnStream, allreduce, download, sum_of_ranks, upload};

/// A stream of the caller's own, in the context that PyTorch would use.
struct Stream(cuda::CUstream, i32);

impl Stream {
    fn new(comm: &Communicator) -> Self {
        let (device, mut context, mut stream) =
            (comm.device().unwrap() as i32, null_mut(), null_mut());
        // SAFETY: the pointers are to locals.
        unsafe {
            cuda::cuDevicePrimaryCtxRetain(&mut context, device)
                .result()
                .unwrap();
            cuda::cuCtxPushCurrent_v2(context).result().unwrap();
            cuda::cuStreamCreate(&mut stream, 1).result().unwrap();
        }
        Self(stream, device)
    }

    fn copy(&self, from: usize, into: usize, bytes: usize) {
        // SAFETY: the stand-in checks the addresses.
        unsafe { cuda::cuMemcpyDtoDAsync_v2(into as u64, from as u64, bytes, self.0) }
            .result()
            .unwrap();
    }

    fn wait(&self) {
        while !self.is_idle() {
            thread::yield_now();
        }
    }

    fn is_idle(&self) -> bool {
        // SAFETY: the stream is alive.
        unsafe { cuda::cuStreamQuery(self.0) == CUDA_SUCCESS }
    }

    fn lend(&self, memory: DeviceMemory) -> OnStream {
        OnStream(memory, self.0 as usize)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: this undoes `new`.
        unsafe {
            cuda::cuStreamDestroy_v2(self.0);
            cuda::cuCtxPopCurrent_v2(null_mut());
            cuda::cuDevicePrimaryCtxRelease_v2(self.1);
        }
    }
}

/// The stand-in starts a stream's work only when asked, so a missing dependency shows.
fn produce_reduce_consume(mut comm: Communicator) {
    let (stream, call) = (Stream::new(&comm), allreduce("ring", 9));
    let (produced, consumed) = (
        upload(&comm, &[comm.rank().0 as i32 + 1; 9]),
        upload(&comm, &[0; 9]),
    );
    let mut data = upload(&comm, &[0; 9]);
    for _ in 0..3 {
        let address = data.address();
        stream.copy(produced.address(), address, 36);
        let request = comm.post(&call, stream.lend(data));
        stream.copy(address, consumed.address(), 36);
        stream.wait();
        data = request.wait().unwrap().0;
        assert_eq!(download(&consumed), [6; 9]);
    }
}

#[test]
fn a_call_runs_between_the_callers_earlier_and_later_work() {
    job::on_both(3, produce_reduce_consume);
}

#[test]
fn so_does_a_graph() {
    let mut options = job::options(Backend::Nccl);
    options.graphs = true;
    job::ranks(&options, 3, produce_reduce_consume);
}

#[test]
fn calls_on_two_streams_keep_their_order() {
    job::on_both(3, |mut comm| {
        let streams = [Stream::new(&comm), Stream::new(&comm)];
        let memories = [1, 10].map(|value| upload(&comm, &[value; 9]));
        let posts = streams.iter().zip(memories);
        let requests: Vec<_> = posts
            .map(|(stream, memory)| comm.post(&allreduce("ring", 9), stream.lend(memory)))
            .collect();
        streams[1].wait();
        let ended: Vec<_> = requests
            .into_iter()
            .map(|request| request.wait().unwrap())
            .collect();
        assert_eq!(
            [download(&ended[0].0), download(&ended[1].0)],
            [[3; 9], [30; 9]]
        );
    });
}

#[test]
fn a_stream_that_is_being_captured_is_refused() {
    job::on_both(1, |mut comm| {
        let (stream, memory, mut graph) = (Stream::new(&comm), upload(&comm, &[0]), null_mut());
        let mode = cuda::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is alive.
        unsafe { cuda::cuStreamBeginCapture_v2(stream.0, mode) };
        let status = comm.post(&allreduce("ring", 1), stream.lend(memory)).wait();
        assert_eq!(status.err().unwrap().kind(), ErrorKind::NotSupported);
        // SAFETY: the stream is alive, and the pointer is to a local.
        unsafe {
            cuda::cuStreamEndCapture(stream.0, &mut graph);
            cuda::cuGraphDestroy(graph);
        }
    });
}

/// Rank 0 posts a call, which rank 1 makes with another count or never makes.
fn post_a_failing_call(
    comm: &mut Communicator,
    stream: &Stream,
    differs: bool,
) -> Option<Request<OnStream>> {
    sum_of_ranks(comm, "ring").unwrap();
    let (rank, memory) = (comm.rank().0, upload(comm, &[0; 9]));
    if rank == 1 && !differs {
        thread::sleep(Duration::from_millis(200));
        comm.abort("gives up");
        return None;
    }
    Some(comm.post(&allreduce("ring", 8 + u64::from(rank)), stream.lend(memory)))
}

#[test]
fn a_stream_stays_behind_a_failed_call_until_the_status_is_taken() {
    job::on_both(2, |mut comm| {
        let stream = Stream::new(&comm);
        for differs in [true, false] {
            if let Some(request) = post_a_failing_call(&mut comm, &stream, differs) {
                let began = Instant::now();
                while began.elapsed() < Duration::from_secs(1) {
                    assert!(!stream.is_idle());
                    thread::sleep(Duration::from_millis(1));
                }
                assert!(request.wait().is_err());
                stream.wait();
            }
            comm = comm.shrink().unwrap();
        }
        assert_eq!(sum_of_ranks(&mut comm, "ring").unwrap(), 1);
    });
}

#[test]
fn a_process_that_only_waits_for_its_stream_is_ended() {
    if env::var("BACKEND").is_ok() {
        let mut options = job::options(Backend::Nccl);
        options.unseen_error_timeout = Duration::from_millis(200);
        let mut comm = Communicator::from_env(&options).unwrap();
        let stream = Stream::new(&comm);
        let _request = post_a_failing_call(&mut comm, &stream, false);
        return stream.wait();
    }
    let gpus = Installation::new().unwrap();
    let ranks = [0, 1].map(|rank| {
        let mut command = job::command(&gpus, Backend::Nccl, rank, 2);
        command.stderr(Stdio::piped()).spawn().unwrap()
    });
    let [ended, _] = ranks.map(|rank| rank.wait_with_output().unwrap());
    let said = String::from_utf8(ended.stderr).unwrap();
    assert_eq!(ended.status.code(), Some(1), "{said}");
    assert!(said.contains("rank 1: gives up"), "{said}");
    assert!(gpus.root().join("quadrille_trace_rank_0.json").exists());
}
