//! Reads the elements as the runtimes' loaders do.

use std::ops::RangeInclusive;

use super::elements::{self, Attributes, XmlElement};
use super::file::{Dependency, Gpu, MscclFile, MscclStep, Operand, StepKind, ThreadBlock};
use crate::limits::{RANKS_MAX, XML_BYTES_MAX};
use crate::{BuildError, Collective, Extent, Placement, Source};

const COUNT_MAX: u32 = 71;
const MERGED_SOURCES_MAX: usize = 16;
/// The runtimes keep offsets in 16 signed bits and awaited thread blocks in 8, and let them wrap.
const OFFSET_MAX: i64 = i16::MAX as i64;
const AWAITED_BLOCK_MAX: i64 = i8::MAX as i64;
const CHUNKS_MAX: u32 = 1 << 24;
const ANY_INT: RangeInclusive<i64> = i32::MIN as i64..=i32::MAX as i64;

/// The depth of each protocol's queues, and its largest message in bytes.
const PROTOCOLS: [(&str, (u32, u64)); 3] = [
    ("Simple", (2, 2 << 20)),
    ("LL", (8, 32 << 10)),
    ("LL128", (8, 576_000)),
];

const fn receive(reduces: bool, stores: bool, forwards: bool) -> Option<StepKind> {
    Some(StepKind::Receive {
        reduces,
        stores,
        forwards,
    })
}

const STEP_KINDS: [(&str, Option<StepKind>); 9] = [
    ("s", Some(StepKind::Send)),
    ("r", receive(false, true, false)),
    ("rcs", receive(false, true, true)),
    ("rrc", receive(true, true, false)),
    ("rrs", receive(true, false, true)),
    ("rrcs", receive(true, true, true)),
    ("cpy", Some(StepKind::Copy)),
    ("re", Some(StepKind::Reduce)),
    ("nop", None),
];

impl MscclFile {
    /// Reads a file's text. It is refused where a runtime's loader would refuse or misread it.
    pub fn parse(name: &str, text: &str) -> Result<Self, BuildError> {
        let source = Source::new(name, text);
        if source.text.len() as u64 > XML_BYTES_MAX {
            return Err(BuildError::invalid(format!(
                "{} is past the limit of {XML_BYTES_MAX} bytes",
                source.name
            )));
        }
        let algo = elements::read(&source)?;
        let attributes = algo.attributes()?;
        let ranks = attributes.number("ngpus", 1..=RANKS_MAX)?;
        let chunks = attributes.number("nchunksperloop", 1..=CHUNKS_MAX)?;
        let collective: Collective = attributes
            .text("coll")?
            .parse()
            .map_err(|error| algo.error(format!("{error}")))?;
        let parts = match collective.input(true).max(collective.output(true)) {
            Extent::One => 1,
            Extent::All if !collective.is_uneven() => ranks,
            _ => {
                return Err(algo.error(format!(
                    "a file's equal chunks cannot describe {collective}"
                )));
            }
        };
        if chunks % parts != 0 {
            return Err(algo.error(format!(
                "`nchunksperloop` must be a multiple of the {ranks} ranks, not {chunks}"
            )));
        }
        let (placements, bytes) = uses(&algo, &attributes)?;
        let (queue_depth, message_bytes_max) = attributes.one_of("proto", &PROTOCOLS)?;
        let gpus = numbered(&algo, "gpu", ranks as usize)?
            .into_iter()
            .map(load_gpu)
            .collect::<Result<_, _>>()?;
        Ok(Self {
            source: source.clone(),
            collective,
            chunks,
            granule: chunks / parts,
            queue_depth,
            message_bytes_max,
            placements,
            bytes,
            gpus,
        })
    }
}

/// The placements and sizes that the file is used for. Only the later dialect has `outofplace`.
fn uses(
    algo: &XmlElement<'_>,
    attributes: &Attributes<'_>,
) -> Result<(Vec<Placement>, RangeInclusive<u64>), BuildError> {
    let in_place = attributes.number("inplace", 0..=1)? == 1;
    let out_of_place = attributes.optional_number("outofplace", 0..=1)?;
    let placements = match (out_of_place.map_or(!in_place, |flag| flag == 1), in_place) {
        (true, true) => vec![Placement::OutOfPlace, Placement::InPlace],
        (true, false) => vec![Placement::OutOfPlace],
        (false, true) => vec![Placement::InPlace],
        (false, false) => {
            let message = "`inplace` and `outofplace` are both 0, so the file is never used";
            return Err(algo.error(message));
        }
    };
    let bytes = |name| attributes.optional_number(name, 0..=i64::MAX as u64);
    let bytes_max = match (bytes("maxBytes")?, out_of_place) {
        (Some(0), _) | (None, Some(_)) => u64::MAX,
        (Some(inclusive), Some(_)) => inclusive,
        (exclusive, None) => exclusive.unwrap_or(128 << 20) - 1,
    };
    Ok((placements, bytes("minBytes")?.unwrap_or(0)..=bytes_max))
}

/// The children in the order of their ids, which must be 0 up to `count`.
fn numbered<'a>(
    parent: &'a XmlElement<'a>,
    name: &str,
    count: usize,
) -> Result<Vec<&'a XmlElement<'a>>, BuildError> {
    let mut slots = vec![None; count];
    for child in &parent.children {
        let id = child.attributes()?.number("id", 0..=u32::MAX)?;
        match slots.get_mut(id as usize) {
            None => {
                return Err(child.error(format!(
                    "`{name}` ids must count from 0 and stay below {count}, not {id}"
                )));
            }
            Some(Some(_)) => {
                return Err(child.error(format!("there is already a `{name}` with the id {id}")));
            }
            Some(slot) => *slot = Some(child),
        }
    }
    let present = |(id, slot): (usize, Option<_>)| {
        slot.ok_or_else(|| parent.error(format!("`{name}` {id} is missing")))
    };
    slots.into_iter().enumerate().map(present).collect()
}

fn load_gpu(gpu: &XmlElement<'_>) -> Result<Gpu, BuildError> {
    let scratch_chunks = gpu.attributes()?.number("s_chunks", 0..=CHUNKS_MAX)?;
    let blocks = numbered(gpu, "tb", gpu.children.len())?
        .into_iter()
        .map(load_block)
        .collect::<Result<_, _>>()?;
    Ok(Gpu {
        scratch_chunks,
        blocks,
    })
}

fn load_block(block: &XmlElement<'_>) -> Result<ThreadBlock, BuildError> {
    let attributes = block.attributes()?;
    let peer = |name| {
        Ok::<_, BuildError>(Some(attributes.number(name, ANY_INT)?).filter(|&peer| peer != -1))
    };
    let mut loader = StepLoader::default();
    for step in &block.children {
        loader.load(step)?;
    }
    Ok(ThreadBlock {
        send: peer("send")?,
        recv: peer("recv")?,
        channel: attributes.number("chan", 0..=u32::from(u16::MAX))?,
        site: block.site(),
        steps: loader.steps,
    })
}

#[derive(Default)]
struct StepLoader {
    steps: Vec<MscclStep>,
    /// Dependencies of `nop`s, which the next step that is not merged takes over.
    dependencies: Vec<Dependency>,
    /// The runtime's own numbering, which skips a `nop` that waits for nothing.
    next_number: i64,
    reductions: usize,
    last_can_merge: bool,
}

impl StepLoader {
    fn load(&mut self, element: &XmlElement<'_>) -> Result<(), BuildError> {
        let (attributes, site) = (element.attributes()?, element.site());
        let kind = attributes.one_of("type", &STEP_KINDS)?;
        let awaited_block =
            usize::try_from(attributes.number("depid", *ANY_INT.start()..=AWAITED_BLOCK_MAX)?).ok();
        let awaited_step = attributes.number("deps", i16::MIN.into()..=OFFSET_MAX)?;
        self.dependencies
            .extend(awaited_block.map(|block| Dependency {
                block,
                step: awaited_step,
                site,
            }));
        let Some(kind) = kind else { return Ok(()) };
        let operand = |buffer, offset| {
            let buffer = attributes.one_of(buffer, &[("i", 'i'), ("o", 'o'), ("s", 's')])?;
            Ok::<_, BuildError>(Operand {
                buffer,
                offset: attributes.number(offset, *ANY_INT.start()..=OFFSET_MAX)?,
                site,
            })
        };
        let (source, destination) = (operand("srcbuf", "srcoff")?, operand("dstbuf", "dstoff")?);
        let count = attributes.number("cnt", 1..=COUNT_MAX)?;
        let announces = attributes.number("hasdep", 0..=1)? == 1;
        let target = |to: Operand, from: Operand| (to.buffer, to.offset, from.buffer);
        let may_merge = self.last_can_merge && kind == StepKind::Reduce && awaited_block.is_none();
        if let Some(last) = self.steps.last_mut()
            && may_merge
            && target(last.destination, last.sources[0]) == target(destination, source)
        {
            if last.sources.len() == MERGED_SOURCES_MAX {
                let message = format!(
                    "a runtime merges this `re` past its limit of {MERGED_SOURCES_MAX} sources; end the run with `hasdep=\"1\"`"
                );
                return Err(element.error(message));
            }
            last.sources.push(source);
            (last.count, last.announces) = (count, announces.then_some(self.next_number));
            self.next_number += 1;
        } else if awaited_block.is_none() && !self.dependencies.is_empty() {
            return Err(
                element.error("a step after `nop`s that wait must have a dependency of its own")
            );
        } else {
            self.next_number += self.dependencies.len().max(1) as i64;
            self.steps.push(MscclStep {
                kind,
                sources: vec![source],
                destination,
                count,
                dependencies: std::mem::take(&mut self.dependencies),
                announces: announces.then_some(self.next_number - 1),
            });
        }
        self.reductions += usize::from(kind == StepKind::Reduce);
        self.last_can_merge =
            kind == StepKind::Reduce && !announces && self.reductions != MERGED_SOURCES_MAX;
        Ok(())
    }
}
