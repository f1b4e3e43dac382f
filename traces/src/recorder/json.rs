//! Reads a JSON dump into the same tables as a pickle.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::Error;
use super::tree::{Tree, VALUES_MAX, Value};

pub(super) fn parse<'a>(bytes: &'a [u8], tree: &mut Tree<'a>) -> Result<Value, Error> {
    let mut parser =
        serde_json::Deserializer::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes));
    let mut builder = Builder {
        tree,
        stack: Vec::new(),
    };
    Ok((&mut builder).deserialize(&mut parser)?)
}

struct Builder<'a, 't> {
    tree: &'t mut Tree<'a>,
    stack: Vec<Value>,
}

impl Builder<'_, '_> {
    fn push<E: de::Error>(&mut self, value: Value) -> Result<(), E> {
        self.stack.push(value);
        match self.tree.is_full() || self.stack.len() > VALUES_MAX {
            true => Err(E::custom(Error::TooLarge)),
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
    type Value = Value;

    fn deserialize<D: Deserializer<'a>>(self, parser: D) -> Result<Value, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for &mut Builder<'a, '_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Nothing)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Value, E> {
        Ok(Value::Int(truth.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Int(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.try_into().map_or(Value::Nothing, Value::Int))
    }

    fn visit_f64<E>(self, _: f64) -> Result<Value, E> {
        Ok(Value::Nothing)
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Value, E> {
        Ok(self.tree.add_text(Cow::Borrowed(text.as_bytes())))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(self.tree.add_text(Cow::Owned(text.into())))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Value, A::Error> {
        let mark = self.stack.len();
        while let Some(item) = items.next_element_seed(&mut *self)? {
            self.push::<A::Error>(item)?;
        }
        Ok(Value::List(self.close(mark)))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut pairs: A) -> Result<Value, A::Error> {
        let mark = self.stack.len();
        while let Some((key, value)) = next_pair(self, &mut pairs)? {
            self.stack.push(key);
            self.push::<A::Error>(value)?;
        }
        Ok(Value::Dict(self.close(mark)))
    }
}

fn next_pair<'a, A: MapAccess<'a>>(
    builder: &mut Builder<'a, '_>,
    pairs: &mut A,
) -> Result<Option<(Value, Value)>, A::Error> {
    let Some(key) = pairs.next_key_seed(&mut *builder)? else {
        return Ok(None);
    };
    Ok(Some((key, pairs.next_value_seed(builder)?)))
}
