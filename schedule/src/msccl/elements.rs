//! The XML elements of a file, with their places.

use std::fmt::Display;
use std::ops::{Range, RangeInclusive};
use std::str::FromStr;
use std::sync::Arc;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use crate::{BuildError, Location, Site, Source};

/// The elements that nest to form a schedule. All others are ignored, as the runtimes ignore them.
const NESTING: [&str; 4] = ["algo", "gpu", "tb", "step"];

pub(super) struct XmlElement<'a> {
    source: &'a Arc<Source>,
    range: Range<usize>,
    tag: BytesStart<'a>,
    pub children: Vec<XmlElement<'a>>,
}

/// The file's `algo` element.
pub(super) fn read(source: &Arc<Source>) -> Result<XmlElement<'_>, BuildError> {
    let mut reader = Reader::from_str(&source.text);
    reader.config_mut().expand_empty_elements = true;
    let (mut open, mut ignored_depth, mut algo) = (Vec::<XmlElement<'_>>::new(), 0_usize, None);
    loop {
        let start = reader.buffer_position() as usize;
        let event = reader.read_event();
        let range = start..reader.buffer_position() as usize;
        match event {
            Err(error) => {
                let message = format!("this is not well-formed XML: {error}");
                return Err(invalid(source, start..start, message));
            }
            Ok(Event::Start(tag)) => {
                let element = XmlElement {
                    source,
                    range,
                    tag,
                    children: Vec::new(),
                };
                match NESTING.iter().position(|name| element.is(name)) {
                    Some(0) if algo.is_some() => {
                        return Err(element.error("a file can hold only one `algo`"));
                    }
                    Some(depth) if ignored_depth == 0 && depth == open.len() => open.push(element),
                    Some(depth) if ignored_depth == 0 => {
                        let parent = depth
                            .checked_sub(1)
                            .map_or("the file", |parent| NESTING[parent]);
                        return Err(element.error(format!(
                            "`{}` belongs directly inside `{parent}`",
                            NESTING[depth]
                        )));
                    }
                    _ => ignored_depth += 1,
                }
            }
            Ok(Event::End(_)) if ignored_depth > 0 => ignored_depth -= 1,
            Ok(Event::End(_)) => match (open.pop(), open.last_mut()) {
                (Some(element), Some(parent)) => parent.children.push(element),
                (element, _) => algo = element,
            },
            Ok(Event::Eof) => {
                if let Some(element) = open.last() {
                    let message = "the file ends before this element is closed; is it truncated?";
                    return Err(element.error(message));
                }
                let message = "there is no `algo` element, so this is not an MSCCL schedule";
                return algo.ok_or_else(|| invalid(source, 0..0, message));
            }
            Ok(_) => {}
        }
    }
}

fn invalid(source: &Arc<Source>, range: Range<usize>, message: impl Into<String>) -> BuildError {
    let location = source
        .text
        .get(range.clone())
        .map(|_| Location::Text(source.clone(), range));
    BuildError::invalid_at(location, message)
}

impl XmlElement<'_> {
    fn is(&self, name: &str) -> bool {
        self.tag.name().as_ref().eq_ignore_ascii_case(name)
    }

    pub fn site(&self) -> Site {
        Site::Text {
            source: 0,
            start: self.range.start as u32,
            end: self.range.end as u32,
        }
    }

    pub fn error(&self, message: impl Into<String>) -> BuildError {
        invalid(self.source, self.range.clone(), message)
    }

    /// The attributes, read once.
    pub fn attributes(&self) -> Result<Attributes<'_>, BuildError> {
        let mut all = self.tag.attributes();
        let pairs: Result<Vec<_>, _> = all.with_checks(false).take(ATTRIBUTES_MAX + 1).collect();
        let pairs =
            pairs.map_err(|error| self.error(format!("this is not well-formed XML: {error}")))?;
        match pairs.len() > ATTRIBUTES_MAX {
            true => Err(self.error(format!(
                "an element is past the limit of {ATTRIBUTES_MAX} attributes"
            ))),
            false => Ok(Attributes {
                element: self,
                pairs,
            }),
        }
    }
}

const ATTRIBUTES_MAX: usize = 64;

pub(super) struct Attributes<'a> {
    element: &'a XmlElement<'a>,
    pairs: Vec<quick_xml::events::attributes::Attribute<'a>>,
}

impl Attributes<'_> {
    pub fn optional_text(&self, name: &str) -> Result<Option<&str>, BuildError> {
        let mut found = self
            .pairs
            .iter()
            .filter(|pair| pair.key.as_ref().eq_ignore_ascii_case(name));
        match (found.next(), found.next()) {
            (_, Some(_)) => Err(self
                .element
                .error(format!("the attribute `{name}` is given twice"))),
            (pair, None) => Ok(pair.map(|pair| pair.value.trim())),
        }
    }

    pub fn text(&self, name: &str) -> Result<&str, BuildError> {
        self.optional_text(name)?.ok_or_else(|| self.missing(name))
    }

    /// The value that the attribute's text stands for among `choices`, in any letter case.
    pub fn one_of<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T, BuildError> {
        let text = self.text(name)?;
        choices
            .iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(text))
            .map(|&(_, value)| value)
            .ok_or_else(|| {
                let words = itertools::join(choices.iter().map(|(word, _)| word), ", ");
                self.element
                    .error(format!("`{name}` must be one of {words}, not `{text}`"))
            })
    }

    pub fn optional_number<T: FromStr + PartialOrd + Display>(
        &self,
        name: &str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>, BuildError> {
        let parse = |text: &str| {
            text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
                let (low, high) = (range.start(), range.end());
                self.element.error(format!("`{name}` must be a whole number from {low} to the limit of {high}, not `{text}`"))
            })
        };
        self.optional_text(name)?.map(parse).transpose()
    }

    pub fn number<T>(&self, name: &str, range: RangeInclusive<T>) -> Result<T, BuildError>
    where
        T: FromStr + PartialOrd + Display,
    {
        self.optional_number(name, range)?
            .ok_or_else(|| self.missing(name))
    }

    fn missing(&self, name: &str) -> BuildError {
        self.element
            .error(format!("the attribute `{name}` is missing"))
    }
}
