//! Deserialization of one object into a [`Value`], which stops as soon as the object exceeds a size limit.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed},
};
use serde_json::{Map, Value};

/// Size of one object as compact JSON. The API server accepts requests of up to 3 MiB.
const MAX_OBJECT_MEBIBYTES: usize = 4;
/// Non-empty mappings in one object, each of which allocates over 600 bytes. etcd's 1.5 MiB cannot contain this many.
const MAX_MAPPING_COUNT: usize = 400_000;

const SIZE_ERROR_PREFIX: &str = "the object exceeds the limit";

pub fn format_size_error() -> String {
    format!(
        "{SIZE_ERROR_PREFIX} of {MAX_OBJECT_MEBIBYTES} MiB as compact JSON, or of {MAX_MAPPING_COUNT} mappings, so the \
         API server would reject it too"
    )
}

/// Returns true if a parser's `error` was raised by [`ObjectSize`].
pub fn is_size_error(error: &impl fmt::Display) -> bool {
    error.to_string().contains(SIZE_ERROR_PREFIX)
}

/// A value that is within the limits.
pub struct BoundedValue(pub Value);

impl<'de> Deserialize<'de> for BoundedValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ObjectSize::default().deserialize(deserializer).map(Self)
    }
}

/// The size of the values that were deserialized with this seed. `byte_count` is a lower bound on their JSON text.
#[derive(Default)]
pub struct ObjectSize {
    byte_count: usize,
    mapping_count: usize,
}

impl ObjectSize {
    pub fn add_bytes<E: de::Error>(&mut self, byte_count: usize) -> Result<(), E> {
        self.byte_count += byte_count;
        if self.byte_count > MAX_OBJECT_MEBIBYTES << 20 || self.mapping_count > MAX_MAPPING_COUNT {
            return Err(E::custom(format_size_error()));
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut ObjectSize {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        let value = deserializer.deserialize_any(&mut *self)?;
        // A value takes at least one character, and a separator.
        self.add_bytes(2)?;
        Ok(value)
    }
}

impl<'de> de::Visitor<'de> for &mut ObjectSize {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Value, E> {
        self.add_bytes(value.len() + 1)?;
        Ok(value.into())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut sequence: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = sequence.next_element_seed(&mut *self)? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = map.next_key::<String>()? {
            self.mapping_count += usize::from(fields.is_empty());
            self.add_bytes(key.len() + r#""":"#.len())?;
            fields.insert(key, map.next_value_seed(&mut *self)?);
        }
        Ok(Value::Object(fields))
    }
}
