//! An MSCCL file as it is written, read and printed without the importer.

use std::collections::HashMap;
use std::fmt;

use quadrille_schedule::{Collective, Placement};
use quick_xml::Reader;
use quick_xml::events::Event;

#[derive(Clone)]
pub struct Algo {
    pub collective: Collective,
    pub protocol: String,
    /// Of the larger buffer.
    pub chunks: usize,
    pub placement: Placement,
    pub bytes_max: u64,
    pub gpus: Vec<Gpu>,
}

#[derive(Clone, Default)]
pub struct Gpu {
    pub scratch_chunks: usize,
    pub blocks: Vec<Block>,
}

#[derive(Clone, Default)]
pub struct Block {
    pub send: Option<usize>,
    pub recv: Option<usize>,
    pub channel: usize,
    pub steps: Vec<Step>,
}

/// A buffer's letter and an offset.
pub type Operand = (char, i64);

#[derive(Clone)]
pub struct Step {
    pub kind: String,
    pub source: Operand,
    pub destination: Operand,
    pub count: usize,
    /// A thread block and a step number.
    pub dependency: Option<(usize, usize)>,
    pub announces: bool,
}

impl Algo {
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.gpus
            .iter()
            .flat_map(|gpu| &gpu.blocks)
            .flat_map(|block| &block.steps)
    }

    /// Of a file that is used in both placements, it keeps the one in place.
    pub fn parse(text: &str) -> Self {
        let (mut reader, mut algo) = (Reader::from_str(text), None);
        reader.config_mut().expand_empty_elements = true;
        loop {
            let tag = match reader.read_event().unwrap() {
                Event::Start(tag) => tag,
                Event::Eof => return algo.unwrap(),
                _ => continue,
            };
            let pairs = tag.attributes().map(Result::unwrap);
            let attributes: HashMap<_, _> = pairs
                .map(|pair| (pair.key.as_ref().to_owned(), pair.value.to_string()))
                .collect();
            let number = |name: &str| attributes[name].parse::<i64>().unwrap();
            let index = |name: &str| usize::try_from(number(name)).ok();
            let operand =
                |buffer: &str, offset| (attributes[buffer].parse().unwrap(), number(offset));
            let Some(Self { gpus, .. }) = &mut algo else {
                algo = Some(Self {
                    collective: attributes["coll"].parse().unwrap(),
                    protocol: attributes["proto"].clone(),
                    chunks: index("nchunksperloop").unwrap(),
                    placement: if number("inplace") == 1 {
                        Placement::InPlace
                    } else {
                        Placement::OutOfPlace
                    },
                    bytes_max: attributes
                        .get("maxBytes")
                        .map_or(128 << 20, |bytes| bytes.parse().unwrap()),
                    gpus: Vec::new(),
                });
                continue;
            };
            match tag.name().as_ref() {
                "gpu" => {
                    assert_eq!(index("id"), Some(gpus.len()));
                    gpus.push(Gpu {
                        scratch_chunks: index("s_chunks").unwrap(),
                        blocks: Vec::new(),
                    });
                }
                "tb" => {
                    let blocks = &mut gpus.last_mut().unwrap().blocks;
                    assert_eq!(index("id"), Some(blocks.len()));
                    blocks.push(Block {
                        send: index("send"),
                        recv: index("recv"),
                        channel: index("chan").unwrap(),
                        steps: Vec::new(),
                    });
                }
                "step" => {
                    let block = gpus.last_mut().unwrap().blocks.last_mut().unwrap();
                    block.steps.push(Step {
                        kind: attributes["type"].clone(),
                        source: operand("srcbuf", "srcoff"),
                        destination: operand("dstbuf", "dstoff"),
                        count: index("cnt").unwrap(),
                        dependency: index("depid").zip(index("deps")),
                        announces: number("hasdep") == 1,
                    });
                }
                _ => {}
            }
        }
    }
}

impl fmt::Display for Algo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            collective,
            protocol,
            chunks,
            placement,
            bytes_max,
            gpus,
        } = self;
        let (ranks, in_place) = (gpus.len(), u8::from(*placement == Placement::InPlace));
        let or_none = |index: Option<usize>| index.map_or(-1, |index| index as i64);
        write!(
            f,
            r#"<algo name="test" coll="{collective}" proto="{protocol}" nchannels="32" ngpus="{ranks}" "#
        )?;
        write!(
            f,
            r#"nchunksperloop="{chunks}" inplace="{in_place}" outofplace="{}" "#,
            1 - in_place
        )?;
        writeln!(f, r#"minBytes="0" maxBytes="{bytes_max}">"#)?;
        for (id, gpu) in gpus.iter().enumerate() {
            let scratch_chunks = gpu.scratch_chunks;
            writeln!(
                f,
                r#"<gpu id="{id}" i_chunks="0" o_chunks="0" s_chunks="{scratch_chunks}">"#
            )?;
            for (id, block) in gpu.blocks.iter().enumerate() {
                let (send, recv, chan) = (or_none(block.send), or_none(block.recv), block.channel);
                writeln!(
                    f,
                    r#" <tb id="{id}" send="{send}" recv="{recv}" chan="{chan}">"#
                )?;
                for (s, step) in block.steps.iter().enumerate() {
                    let (kind, count) = (&step.kind, step.count);
                    let ((srcbuf, srcoff), (dstbuf, dstoff)) = (step.source, step.destination);
                    let (depid, deps) = step.dependency.unzip();
                    write!(
                        f,
                        r#"  <step s="{s}" type="{kind}" srcbuf="{srcbuf}" srcoff="{srcoff}" "#
                    )?;
                    write!(f, r#"dstbuf="{dstbuf}" dstoff="{dstoff}" cnt="{count}" "#)?;
                    writeln!(
                        f,
                        r#"depid="{}" deps="{}" hasdep="{}"/>"#,
                        or_none(depid),
                        or_none(deps),
                        u8::from(step.announces)
                    )?;
                }
                writeln!(f, " </tb>")?;
            }
            writeln!(f, "</gpu>")?;
        }
        writeln!(f, "</algo>")
    }
}
