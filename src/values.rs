//! `PJRT_NamedValue`: options on their way in, and attributes on their way out.

use std::collections::BTreeMap;
use std::str::FromStr;

use pjrt_sys::*;

use crate::abi;
use crate::error::{Result, invalid};

#[derive(Clone, Debug)]
pub enum Value {
    Text(String),
    Integer(i64),
    Integers(Vec<i64>),
    Float(f32),
    Flag(bool),
}

/// Named values that stay at one address for the client to read.
pub struct Attributes {
    _owned: Vec<(&'static str, Value)>,
    raw: Vec<PJRT_NamedValue>,
}

impl Attributes {
    pub fn new(owned: Vec<(&'static str, Value)>) -> Self {
        Self { raw: owned.iter().map(|(name, value)| named_value(name, value)).collect(), _owned: owned }
    }

    pub fn lend(&self) -> (*const PJRT_NamedValue, usize) {
        abi::lend(&self.raw)
    }
}

fn named_value(name: &'static str, value: &Value) -> PJRT_NamedValue {
    // SAFETY: every field may be zero.
    let mut raw = PJRT_NamedValue { value_size: 1, ..unsafe { abi::sized() } };
    (raw.name, raw.name_size) = abi::lend_text(name);
    let union = &mut raw.__bindgen_anon_1;
    match value {
        Value::Text(text) => {
            raw.type_ = PJRT_NamedValue_kString;
            (union.string_value, raw.value_size) = abi::lend_text(text);
        }
        Value::Integers(list) => {
            raw.type_ = PJRT_NamedValue_kInt64List;
            (union.int64_array_value, raw.value_size) = abi::lend(list);
        }
        Value::Integer(integer) => (raw.type_, union.int64_value) = (PJRT_NamedValue_kInt64, *integer),
        Value::Float(float) => (raw.type_, union.float_value) = (PJRT_NamedValue_kFloat, *float),
        Value::Flag(flag) => (raw.type_, union.bool_value) = (PJRT_NamedValue_kBool, *flag),
    }
    raw
}

/// The client's options, each as text: JAX sends some typed and the same ones, from the environment, as strings.
pub struct Options(BTreeMap<String, String>);

impl Options {
    pub unsafe fn read(start: *const PJRT_NamedValue, count: usize) -> Result<Self> {
        let read_one = |raw: &PJRT_NamedValue| {
            let name = abi::text(raw.name, raw.name_size)?;
            let union = raw.__bindgen_anon_1;
            let value = match raw.type_ {
                PJRT_NamedValue_kString => abi::text(union.string_value, raw.value_size)?,
                PJRT_NamedValue_kInt64 => union.int64_value.to_string(),
                PJRT_NamedValue_kFloat => union.float_value.to_string(),
                PJRT_NamedValue_kBool => union.bool_value.to_string(),
                PJRT_NamedValue_kInt64List => {
                    let list = abi::slice(union.int64_array_value, raw.value_size)?;
                    list.iter().map(i64::to_string).collect::<Vec<_>>().join(",")
                }
                other => return Err(invalid!("the option `{name}` has the unknown type {other}")),
            };
            Ok((name, value))
        };
        abi::slice(start, count)?.iter().map(read_one).collect::<Result<_>>().map(Self)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn get<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.text(name).map(|text| parse(name, text)).transpose()
    }

    pub fn list<T: FromStr>(&self, name: &str) -> Result<Option<Vec<T>>> {
        self.text(name).map(|text| text.split_terminator(',').map(|item| parse(name, item)).collect()).transpose()
    }
}

fn parse<T: FromStr>(name: &str, text: &str) -> Result<T> {
    text.trim().to_lowercase().parse().map_err(|_| invalid!("the option `{name}` cannot be `{text}`"))
}
