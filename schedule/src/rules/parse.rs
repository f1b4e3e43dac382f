//! Reads a rules file.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use serde::Deserialize;
use toml::{Spanned, Value};

use super::{GroupLevel, Rule, RuleEntry, Rules};
use crate::text::squeeze;
use crate::{BuildError, Choice, Collective, Location, Source};

const VERSION: i64 = 1;

type RuleField = Spanned<Value>;

/// Read first, so that a later version's file is refused for that and not for its keys.
#[derive(Deserialize)]
struct RulesHeader {
    version: Option<RuleField>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RulesFile {
    #[serde(rename = "version")]
    _version: i64,
    levels: Option<RuleField>,
    #[serde(default)]
    rule: Vec<RuleTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Table")]
struct RuleTable {
    collective: RuleField,
    level: Option<RuleField>,
    ranks_min: Option<RuleField>,
    ranks_max: Option<RuleField>,
    nodes_min: Option<RuleField>,
    nodes_max: Option<RuleField>,
    bytes_min: Option<RuleField>,
    bytes_max: Option<RuleField>,
    commutative: Option<bool>,
    r#use: RuleField,
}

impl Rules {
    /// Reads the `text` of the file called `name`. The algorithms that it names are not looked up.
    pub fn parse(name: &str, text: &str) -> Result<Self, BuildError> {
        let reader = RulesReader(Source::new(name, text));
        match reader.deserialize::<RulesHeader>()?.version {
            Some(version) if version.get_ref().as_integer() == Some(VERSION) => {}
            Some(version) => {
                let message = format!("this Quadrille reads only rules of `version = {VERSION}`");
                return Err(reader.error(version.span(), message));
            }
            None => {
                let message = format!("{name}: a rules file must begin with `version = {VERSION}`");
                return Err(BuildError::invalid(message));
            }
        }
        let file: RulesFile = reader.deserialize()?;
        let mut levels = reader.optional_list(&file.levels, |name| Ok(name.to_owned()))?;
        levels.retain(|level| level != "node");
        let rules = file.rule.iter().map(|table| reader.rule(table, &levels));
        let rules = rules.collect::<Result<_, _>>()?;
        Ok(Self { levels, rules })
    }
}

struct RulesReader(Arc<Source>);

impl RulesReader {
    fn deserialize<T: serde::de::DeserializeOwned>(&self) -> Result<T, BuildError> {
        toml::from_str(&self.0.text)
            .map_err(|error| self.error(error.span().unwrap_or(0..0), error.message()))
    }

    fn rule(&self, table: &RuleTable, levels: &[String]) -> Result<Rule, BuildError> {
        let entries = self.list(&table.r#use, entry)?;
        if matches!(entries.split_last(), Some((_, others)) if others.contains(&RuleEntry::Next)) {
            return Err(self.error(table.r#use.span(), "nothing can follow `next`"));
        }
        Ok(Rule {
            collectives: self.list(&table.collective, collective)?,
            group_levels: self.optional_list(&table.level, |name| group_level(name, levels))?,
            ranks: self.range(&table.ranks_min, &table.ranks_max, count)?,
            nodes: self.range(&table.nodes_min, &table.nodes_max, count)?,
            bytes: self.range(&table.bytes_min, &table.bytes_max, size)?,
            commutative: table.commutative,
            entries,
            location: Location::Text(self.0.clone(), table.r#use.span()),
        })
    }

    /// One string, or a list of at least one.
    fn list<T>(
        &self,
        field: &RuleField,
        read: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<T>, BuildError> {
        let items = match field.get_ref() {
            Value::Array(items) if !items.is_empty() => items,
            one => std::slice::from_ref(one),
        };
        let item = |item: &Value| {
            let text = item
                .as_str()
                .ok_or("expected a string, or a list of them")?;
            read(text.trim())
        };
        let items: Result<_, String> = items.iter().map(item).collect();
        items.map_err(|message| self.error(field.span(), message))
    }

    fn optional_list<T>(
        &self,
        field: &Option<RuleField>,
        read: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<T>, BuildError> {
        match field {
            Some(field) if field.get_ref().as_array().is_none_or(|it| !it.is_empty()) => {
                self.list(field, read)
            }
            _ => Ok(Vec::new()),
        }
    }

    fn range(
        &self,
        min: &Option<RuleField>,
        max: &Option<RuleField>,
        read: fn(&Value) -> Result<u64, &'static str>,
    ) -> Result<RangeInclusive<u64>, BuildError> {
        let bound = |field: &Option<RuleField>, default| match field {
            Some(field) => read(field.get_ref()).map_err(|why| self.error(field.span(), why)),
            None => Ok(default),
        };
        let (start, end) = (bound(min, 0)?, bound(max, u64::MAX)?);
        match max.as_ref().filter(|_| end < start) {
            Some(max) => Err(self.error(max.span(), format!("this is below the minimum, {start}"))),
            None => Ok(start..=end),
        }
    }

    fn error(&self, span: Range<usize>, message: impl Into<String>) -> BuildError {
        BuildError::invalid_at(Some(Location::Text(self.0.clone(), span)), message)
    }
}

fn count(value: &Value) -> Result<u64, &'static str> {
    let count = value.as_integer().and_then(|it| it.try_into().ok());
    count.ok_or("expected a whole number of 0 or more")
}

/// Units are powers of 1024, as on the command line.
fn size(value: &Value) -> Result<u64, &'static str> {
    let size = match value.as_str() {
        Some(text) => parse_size::Config::new()
            .with_binary()
            .parse_size(text.trim())
            .ok(),
        None => count(value).ok(),
    };
    size.ok_or("expected a size, such as 4096 or \"64K\"")
}

fn collective(name: &str) -> Result<Collective, String> {
    match name.parse() {
        Ok(Collective::Custom) => Err("a program is not selected by rules".to_owned()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

fn group_level(name: &str, levels: &[String]) -> Result<GroupLevel, String> {
    let units = itertools::chain(["node"], levels.iter().map(String::as_str));
    let both = |unit: &str| [GroupLevel::Intra, GroupLevel::Inter].map(|level| level(unit.into()));
    let known = units.flat_map(both).chain([GroupLevel::MultiLevel]);
    let is_named = |level: &GroupLevel| squeeze(&level.to_string()) == squeeze(name);
    known.clone().find(is_named).ok_or_else(|| {
        let known = itertools::join(known, ", ");
        format!("`{name}` is not one of the levels {known}; declare others with `levels = [...]`")
    })
}

/// `ring`, `mine.star` or `recursive_exchange(radix=4)`.
fn entry(text: &str) -> Result<RuleEntry, String> {
    let choice: Choice = text.parse()?;
    let last = choice.name.rsplit('/').next().unwrap_or_default();
    let last = last.to_lowercase();
    match last.as_str() {
        "auto" => {
            Err("`auto` is what these rules define; `next` goes on to later rules".to_owned())
        }
        "nccl" | "next" if !choice.params.is_empty() => Err(format!("`{last}` has no parameters")),
        "nccl" => Ok(RuleEntry::Nccl),
        "next" => Ok(RuleEntry::Next),
        _ => Ok(RuleEntry::Algorithm(choice)),
    }
}
