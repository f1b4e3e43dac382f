//! The text, as the runtimes' minimal reader needs it: no declaration, tabs or entities, and one tag a line.

use std::fmt;

use super::blocks::{BlockStep, Opcode, WrittenBlock};
use crate::export::plans::initial;
use crate::{Case, Extent, Placement};

/// The classic runtime reads 0 as no size at all, and the later ones as every size.
const BYTES_MAX: u64 = 1 << 40;
const NAME_LEN_MAX: usize = 63;

pub struct XmlFile<'a> {
    pub name: &'a str,
    pub collective: &'static str,
    pub case: &'a Case,
    pub part_chunks: usize,
    /// For each rank.
    pub scratch_chunks: Vec<usize>,
    pub ranks: Vec<Vec<WrittenBlock>>,
}

impl XmlFile<'_> {
    /// Those of the larger buffer.
    pub fn chunks(&self) -> usize {
        self.part_chunks * self.case.collective.parts(self.case.ranks()) as usize
    }

    pub fn channels(&self) -> usize {
        let ends = self.ranks.iter().flatten().filter_map(|block| block.end);
        ends.map(|end| end.channel + 1).max().unwrap_or(1)
    }
}

impl fmt::Display for XmlFile<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The prefix also keeps clear of `2D`, which the classic runtime takes for its own alltoall.
        let name = format!("quadrille:{}", self.name);
        let name = name.replace(
            |c: char| !c.is_ascii_alphanumeric() && !":/.-".contains(c),
            "_",
        );
        let in_place = u8::from(self.case.placement == Placement::InPlace);
        writeln!(
            f,
            r#"<algo name="{name:.NAME_LEN_MAX$}" proto="Simple" nchannels="{}" nchunksperloop="{}" ngpus="{}" coll="{}" inplace="{in_place}" outofplace="{}" minBytes="0" maxBytes="{BYTES_MAX}">"#,
            self.channels(),
            self.chunks(),
            self.ranks.len(),
            self.collective,
            1 - in_place,
        )?;
        let collective = self.case.collective;
        let [input, output] =
            [collective.input(true), collective.output(true)].map(|it| match it {
                Extent::All => self.chunks(),
                _ => self.part_chunks,
            });
        for (rank, (blocks, scratch)) in self.ranks.iter().zip(&self.scratch_chunks).enumerate() {
            writeln!(
                f,
                r#"  <gpu id="{rank}" i_chunks="{input}" o_chunks="{output}" s_chunks="{scratch}">"#
            )?;
            for (id, block) in blocks.iter().enumerate() {
                write_block(f, id, block)?;
            }
            writeln!(f, "  </gpu>")?;
        }
        writeln!(f, "</algo>")
    }
}

fn write_block(f: &mut fmt::Formatter<'_>, id: usize, block: &WrittenBlock) -> fmt::Result {
    let peer = |sends| {
        let end = block.end.filter(|end| end.sends == sends);
        end.map_or(-1, |end| i64::from(end.peer.0))
    };
    let (send, recv) = (peer(true), peer(false));
    let channel = block.end.map_or(0, |end| end.channel);
    writeln!(
        f,
        r#"    <tb id="{id}" send="{send}" recv="{recv}" chan="{channel}">"#
    )?;
    for (number, step) in block.steps.iter().enumerate() {
        write_step(f, number, step)?;
    }
    writeln!(f, "    </tb>")
}

fn write_step(f: &mut fmt::Formatter<'_>, number: usize, step: &BlockStep) -> fmt::Result {
    let (kind, source, destination, count) = match step.work {
        None => ("nop", ('i', -1), ('o', -1), 0),
        Some(work) => {
            let kind = match work.kind {
                Opcode::Send => "s",
                Opcode::Receive => "r",
                Opcode::ReceiveReduce => "rrc",
                Opcode::Copy => "cpy",
                Opcode::Reduce => "re",
            };
            let [source, destination] =
                [work.source, work.destination].map(|it| (initial(it.memory), it.start as i64));
            (kind, source, destination, work.destination.len)
        }
    };
    let (block, awaited) = step
        .awaits
        .map_or((-1, -1), |id| (id.block as i64, id.step as i64));
    // A loader merges a `re` that announces nothing with the next, and then ignores its `cnt`.
    let announces = u8::from(step.is_awaited || kind == "re");
    writeln!(
        f,
        r#"      <step s="{number}" type="{kind}" srcbuf="{}" srcoff="{}" dstbuf="{}" dstoff="{}" cnt="{count}" depid="{block}" deps="{awaited}" hasdep="{announces}"/>"#,
        source.0, source.1, destination.0, destination.1,
    )
}
