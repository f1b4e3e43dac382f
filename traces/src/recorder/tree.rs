//! Plain data in a few flat tables, which both encodings of a dump are read into.

use std::borrow::Cow;
use std::cell::Cell;

use super::error::VALUES_MAX;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Datum {
    /// None, or something that no reader needs, such as a float.
    #[default]
    Nothing,
    Int(i64),
    Text(u32),
    List(u32),
    /// Its items are keys and values in turn.
    Dict(u32),
}

#[derive(Default)]
pub(super) struct DumpTree<'a> {
    texts: Vec<Cow<'a, [u8]>>,
    containers: Vec<Container>,
    items: Vec<Datum>,
    /// What may still be looked at. A pickle can name one large value any number of times.
    allowance: Cell<usize>,
}

#[derive(Clone, Copy, Default)]
struct Container {
    start: u32,
    len: u32,
    capacity: u32,
}

impl<'a> DumpTree<'a> {
    pub fn for_file_of(bytes: usize) -> Self {
        Self {
            items: Vec::with_capacity((bytes / 2).min(1 << 20)),
            allowance: Cell::new(bytes.saturating_mul(64).saturating_add(1 << 20)),
            ..Self::default()
        }
    }

    pub fn add_text(&mut self, text: Cow<'a, [u8]>) -> Datum {
        self.texts.push(text);
        Datum::Text(self.texts.len() as u32 - 1)
    }

    pub fn add_container(&mut self) -> u32 {
        self.containers.push(Container::default());
        self.containers.len() as u32 - 1
    }

    pub fn is_full(&self) -> bool {
        let sizes = [self.items.len(), self.containers.len(), self.texts.len()];
        sizes.iter().any(|&size| size > VALUES_MAX)
    }

    pub fn extend(&mut self, container: u32, values: &[Datum]) {
        let container = &mut self.containers[container as usize];
        let (start, len) = (container.start as usize, container.len as usize);
        container.len += values.len() as u32;
        if container.len <= container.capacity {
            return self.items[start + len..][..values.len()].copy_from_slice(values);
        }
        container.start = self.items.len() as u32;
        container.capacity = container.len.max(container.capacity * 2);
        self.items.extend_from_within(start..start + len);
        self.items.extend_from_slice(values);
        self.items.resize(
            (container.start + container.capacity) as usize,
            Datum::Nothing,
        );
    }

    /// The items of a list, or none.
    pub fn list(&self, value: Datum) -> &[Datum] {
        match value {
            Datum::List(container) => self.items_of(container),
            _ => &[],
        }
    }

    /// The keys and values of a dict, or none.
    pub fn pairs(&self, value: Datum) -> impl Iterator<Item = (Datum, Datum)> {
        let items = match value {
            Datum::Dict(container) => self.items_of(container),
            _ => &[],
        };
        items.chunks_exact(2).map(|pair| (pair[0], pair[1]))
    }

    pub fn get(&self, dict: Datum, key: &str) -> Datum {
        let found = self
            .pairs(dict)
            .find(|&(name, _)| self.bytes(name) == key.as_bytes());
        found.map_or(Datum::Nothing, |(_, value)| value)
    }

    /// The bytes of a text, or none.
    pub fn bytes(&self, value: Datum) -> &[u8] {
        match value {
            Datum::Text(text) => self.spend(&self.texts[text as usize]),
            _ => &[],
        }
    }

    /// A text, or a number as one.
    pub fn text(&self, value: Datum) -> Cow<'_, str> {
        match value {
            Datum::Int(number) => number.to_string().into(),
            _ => String::from_utf8_lossy(self.bytes(value)),
        }
    }

    /// A number, which JSON dumps may have written as text.
    pub fn int(&self, value: Datum) -> Option<i64> {
        match value {
            Datum::Int(number) => Some(number),
            Datum::Text(_) => self.text(value).trim().parse().ok(),
            _ => None,
        }
    }

    /// A number, if `T` can hold it.
    pub fn number<T: TryFrom<i64>>(&self, value: Datum) -> Option<T> {
        self.int(value)?.try_into().ok()
    }

    /// Whether something that was asked for was not given.
    pub fn is_spent(&self) -> bool {
        self.allowance.get() == 0
    }

    fn items_of(&self, container: u32) -> &[Datum] {
        let Container { start, len, .. } = self.containers[container as usize];
        self.spend(&self.items[start as usize..][..len as usize])
    }

    fn spend<'t, T>(&self, items: &'t [T]) -> &'t [T] {
        self.allowance.update(|it| it.saturating_sub(items.len()));
        if self.is_spent() { &[] } else { items }
    }
}
