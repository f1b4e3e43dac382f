//! The elements of an XML text, with their attributes and lines.

use std::collections::HashMap;
use std::str::FromStr;

use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use crate::error::{Result, ensure, error};

/// A start tag. A file's tags are one flat list, so that no depth of nesting can overflow the stack.
pub(super) struct XmlTag {
    name: String,
    attributes: HashMap<String, String>,
    line: usize,
    /// The number of tags in its element, itself included.
    len: usize,
}

/// An element: its start tag, then those of all that it holds.
#[derive(Clone, Copy)]
pub(super) struct XmlNode<'a>(pub &'a [XmlTag]);

/// The tags of a text that holds one element.
pub(super) fn parse(text: &str) -> Result<Vec<XmlTag>> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let (mut tags, mut open, mut line) = (Vec::<XmlTag>::new(), Vec::new(), 1);
    loop {
        let start = reader.buffer_position() as usize;
        let bad = |error| error!("bad XML: {error} at line {line}");
        match reader.read_event().map_err(bad)? {
            Event::Start(tag) => {
                ensure!(
                    tags.is_empty() || !open.is_empty(),
                    "bad XML: a second root element at line {line}"
                );
                open.push(tags.len());
                tags.push(read_tag(&tag, line).map_err(bad)?);
            }
            Event::End(_) => {
                if let Some(index) = open.pop() {
                    tags[index].len = tags.len() - index;
                }
            }
            Event::Eof => break,
            _ => {}
        }
        let read = text.get(start..reader.buffer_position() as usize);
        line += read.unwrap_or_default().matches('\n').count();
    }
    ensure!(!tags.is_empty(), "bad XML: there is no element");
    ensure!(
        open.is_empty(),
        "bad XML: the root node was opened but never closed"
    );
    Ok(tags)
}

fn read_tag(tag: &BytesStart, line: usize) -> quick_xml::Result<XmlTag> {
    let mut attributes = HashMap::new();
    for attribute in tag.attributes() {
        let attribute = attribute?;
        let value = attribute.normalized_value(XmlVersion::Implicit1_0)?;
        attributes.insert(attribute.key.as_ref().to_owned(), value.into_owned());
    }
    let name = tag.local_name().as_ref().to_owned();
    Ok(XmlTag {
        name,
        attributes,
        line,
        len: 1,
    })
}

impl<'a> XmlNode<'a> {
    pub fn has_tag_name(self, name: &str) -> bool {
        self.0[0].name == name
    }

    pub fn attribute(self, name: &str) -> Option<&'a str> {
        self.0[0].attributes.get(name).map(String::as_str)
    }

    /// Where it starts, such as `line 8`.
    pub fn place(self) -> String {
        format!("line {}", self.0[0].line)
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        let mut rest = &self.0[1..];
        std::iter::from_fn(move || rest.split_off(..rest.first()?.len).map(Self))
    }

    /// Itself and every element within it, in the file's order.
    pub fn descendants(self) -> impl Iterator<Item = Self> {
        let tags = self.0.iter().enumerate();
        tags.map(move |(index, tag)| Self(&self.0[index..index + tag.len]))
    }
}

impl PartialEq for XmlNode<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

pub(super) fn children<'a>(
    parent: XmlNode<'a>,
    name: &'static str,
) -> impl Iterator<Item = XmlNode<'a>> {
    parent
        .children()
        .filter(move |child| child.has_tag_name(name))
}

/// A decimal attribute, unless it is absent or empty.
pub(super) fn number<T: FromStr>(element: XmlNode, name: &str) -> Result<Option<T>> {
    let text = element.attribute(name).unwrap_or_default().trim();
    let value = text.parse().ok();
    ensure!(
        value.is_some() || text.is_empty(),
        "{}: `{name}` should be a number, not `{text}`",
        element.place()
    );
    Ok(value)
}

/// A PCI class, vendor or device.
pub(super) fn id(element: XmlNode, name: &str) -> Option<u32> {
    let text = element.attribute(name)?.trim().to_lowercase();
    u32::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}
