//! Reads a JSON dump into the same tables as a pickle.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::error::{DumpError, VALUES_MAX};
use super::tree::{Datum, DumpTree};

pub(super) fn parse<'a>(bytes: &'a [u8], tree: &mut DumpTree<'a>) -> Result<Datum, DumpError> {
    let mut parser = serde_json::Deserializer::from_slice(bytes);
    let mut builder = Builder {
        tree,
        stack: Vec::new(),
    };
    Ok((&mut builder).deserialize(&mut parser)?)
}

struct Builder<'a, 't> {
    tree: &'t mut DumpTree<'a>,
    stack: Vec<Datum>,
}

impl Builder<'_, '_> {
    fn push<E: de::Error>(&mut self, value: Datum) -> Result<(), E> {
        self.stack.push(value);
        match self.tree.is_full() || self.stack.len() > VALUES_MAX {
            true => Err(E::custom(DumpError::TooLarge)),
            false => Ok(()),
        }
    }

    fn close(&mut self, mark: usize) -> u32 {
        let container = self.tree.add_container();
        self.tree.extend(container, &self.stack[mark..]);
        self.stack.truncate(mark);
        container
    }
}

impl<'a> DeserializeSeed<'a> for &mut Builder<'a, '_> {
    type Value = Datum;

    fn deserialize<D: Deserializer<'a>>(self, parser: D) -> Result<Datum, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for &mut Builder<'a, '_> {
    type Value = Datum;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Datum, E> {
        Ok(Datum::Nothing)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Datum, E> {
        Ok(Datum::Int(truth.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Datum, E> {
        Ok(Datum::Int(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Datum, E> {
        Ok(number.try_into().map_or(Datum::Nothing, Datum::Int))
    }

    fn visit_f64<E>(self, _: f64) -> Result<Datum, E> {
        Ok(Datum::Nothing)
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Datum, E> {
        Ok(self.tree.add_text(Cow::Borrowed(text.as_bytes())))
    }

    fn visit_str<E>(self, text: &str) -> Result<Datum, E> {
        Ok(self.tree.add_text(Cow::Owned(text.into())))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Datum, A::Error> {
        let mark = self.stack.len();
        while let Some(item) = items.next_element_seed(&mut *self)? {
            self.push::<A::Error>(item)?;
        }
        Ok(Datum::List(self.close(mark)))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut pairs: A) -> Result<Datum, A::Error> {
        let mark = self.stack.len();
        while let Some(key) = pairs.next_key_seed(&mut *self)? {
            let value = pairs.next_value_seed(&mut *self)?;
            self.stack.push(key);
            self.push::<A::Error>(value)?;
        }
        Ok(Datum::Dict(self.close(mark)))
    }
}
