//! Parses one YAML or JSON document. Each object or list item is converted as soon as it is parsed, so the memory in
//! use does not grow with the length of a list.

use std::{fmt, iter};

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, IgnoredAny},
};
use serde_json::{Map, Value, value::RawValue};
use serde_saphyr::{DuplicateKeyPolicy, Options, Spanned, UserMessageFormatter};

use super::{
    Origin,
    bounded::{BoundedValue, ObjectSize, format_size_error, is_size_error},
    documents::{Document, MAX_INPUT_MEBIBYTES},
    parallel::{Sink, process_in_order},
};
use crate::cli::Failure;

const MAX_DEPTH: usize = 128;

/// Converts parsed objects to their compact form, on any thread.
pub struct Converter<'a, T> {
    /// Text that does not contain this substring is skipped without being parsed.
    pub required_text: &'a str,
    /// Returns `None` for an object that is ignored.
    pub convert: &'a (dyn Fn(Origin, Value) -> Result<Option<T>, Failure> + Sync),
}

impl<T: Send> Converter<'_, T> {
    /// Passes the converted objects of `document` to `sink`.
    pub fn read_document(&self, document: &Document, sink: &mut Sink<T, Failure>) -> Result<(), Failure> {
        if !document.text.contains(self.required_text) {
            Ok(())
        } else if is_json(document.text) {
            self.read_json(document, sink)
        } else if let Some(items) = split_kubectl_list(document.text) {
            self.read_kubectl_list(document, items, sink)
        } else {
            self.read_yaml(document, 1, sink)
        }
    }

    fn emit_object(&self, origin: Origin, value: Value, sink: &mut Sink<T, Failure>) -> Result<(), Failure> {
        (self.convert)(origin, value)?.map_or(Ok(()), sink)
    }

    /// JSON is valid YAML, but the JSON parser is much faster, and kubectl accepts concatenated JSON objects.
    fn read_json(&self, document: &Document, sink: &mut Sink<T, Failure>) -> Result<(), Failure> {
        let (mut line, mut counted_offset) = (1, 0);
        let items = split_json_values(document.text).flat_map(split_json_list);
        let items = items.filter(|text| text.starts_with('{') && text.contains(self.required_text)).map(|text| {
            let offset = text.as_ptr().addr() - document.text.as_ptr().addr();
            line += document.text[counted_offset..offset].matches('\n').count() as u64;
            counted_offset = offset;
            (line, text)
        });
        let read_item = |(line, text), sink: &mut Sink<T, Failure>| {
            let item = Document { origin: document.get_origin(line), text };
            match serde_json::from_str(text) {
                Ok(BoundedValue(value)) => self.emit_object(item.origin, value, sink),
                Err(error) if is_size_error(&error) => {
                    Err(Failure(format!("{}: {}", item.origin, format_size_error())))
                }
                // The YAML parser accepts more numbers, and its errors name the nesting limit.
                Err(_) => self.read_yaml(&item, 1, sink),
            }
        };
        process_in_order(items, |(_, text)| text.len(), read_item, sink)
    }

    /// Parses `items` in parallel. From the first that is not valid in isolation, for example because it has an alias
    /// to another item, the document is read sequentially.
    fn read_kubectl_list<'a>(
        &self,
        document: &Document,
        items: impl Iterator<Item = (u64, &'a str)>,
        sink: &mut Sink<T, Failure>,
    ) -> Result<(), Failure> {
        enum ItemError {
            Syntax { line: u64 },
            Conversion(Failure),
        }
        let read_item = |(line, text), sink: &mut Sink<T, ItemError>| {
            let [BoundedValue(value)] =
                parse_yaml(text, DuplicateKeyPolicy::Error).map_err(|_| ItemError::Syntax { line })?;
            (self.convert)(document.get_origin(line), value).map_err(ItemError::Conversion)?.map_or(Ok(()), sink)
        };
        let items = items.filter(|(_, text)| text.contains(self.required_text));
        let mut item_sink = |output| sink(output).map_err(ItemError::Conversion);
        match process_in_order(items, |(_, text)| text.len(), read_item, &mut item_sink) {
            Ok(()) => Ok(()),
            Err(ItemError::Syntax { line }) => self.read_yaml(document, line, sink),
            Err(ItemError::Conversion(failure)) => Err(failure),
        }
    }

    /// Reads `document` sequentially, and skips the list items that start before `first_line`.
    fn read_yaml(&self, document: &Document, first_line: u64, sink: &mut Sink<T, Failure>) -> Result<(), Failure> {
        let (mut is_list, mut item_result) = (false, Ok(()));
        let mut visit_item = |line, value| {
            is_list = true;
            if line >= first_line {
                item_result = self.emit_object(document.get_origin(line), value, sink);
            }
            item_result.is_ok()
        };
        let options = build_options(document.text, DuplicateKeyPolicy::Error);
        let parsed = serde_saphyr::with_deserializer_from_str_with_options(document.text, options, |deserializer| {
            deserializer.deserialize_map(RootVisitor(&mut visit_item))
        });
        item_result?;
        let value = match parsed {
            Ok(_) if is_list => return Ok(()),
            Ok(value) => value,
            Err(error) if is_list || is_size_error(&error) => return Err(format_yaml_error(&error, document)),
            // The document may not be a manifest, or may repeat a key, which Helm accepts and charts do.
            Err(error) => {
                let BoundedValue(value) = parse_yaml(document.text, DuplicateKeyPolicy::LastWins)
                    .map_err(|error| format_yaml_error(&error, document))?;
                // In a policy, a repeated key hides a mistake.
                if matches!(value["kind"].as_str(), Some("DisruptionGuard" | "NodePool" | "List")) {
                    return Err(format_yaml_error(&error, document));
                }
                value
            }
        };
        self.emit_object(document.origin.clone(), value, sink)
    }
}

/// Returns true if `text` is a sequence of JSON values that starts with an object.
fn is_json(text: &str) -> bool {
    text.trim_start().starts_with('{')
        && serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>().all(|value| value.is_ok())
}

/// Returns the text of each JSON value at the start of `text`. Values are separated by whitespace or commas.
fn split_json_values(mut text: &str) -> impl Iterator<Item = &str> {
    iter::from_fn(move || {
        text = text.trim_start_matches([',', ' ', '\t', '\r', '\n']);
        let value = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(text)).ok()?.get();
        text = &text[value.len()..];
        Some(value)
    })
}

/// Returns the items of the JSON value `text` if it is a list, and otherwise the value itself.
fn split_json_list(text: &str) -> impl Iterator<Item = &str> {
    #[derive(Deserialize)]
    struct List<'a> {
        #[serde(borrow)]
        items: &'a RawValue,
    }
    let items = serde_json::from_str(text).ok().and_then(|list: List| list.items.get().strip_prefix('['));
    split_json_values(items.unwrap_or(text))
}

/// Returns the line and text of each item of a `List` in kubectl's layout, where items start with a dash in the first
/// column. Returns `None` for any other layout, or if the text outside the items is not valid in isolation.
fn split_kubectl_list(text: &str) -> Option<impl Iterator<Item = (u64, &str)>> {
    let (header, rest) = text.split_at(text.find("\nitems:\n- ")? + "\nitems:\n".len());
    let item_lines =
        rest.split_inclusive('\n').take_while(|line| line.starts_with("- ") || line.starts_with([' ', '\n', '#']));
    let (mut items, footer) = rest.split_at(item_lines.map(str::len).sum());
    let BoundedValue(list) = parse_yaml(&[header, footer].concat(), DuplicateKeyPolicy::Error).ok()?;
    (list["kind"] == "List").then_some(())?;
    let mut next_line = header.lines().count() as u64 + 1;
    Some(iter::from_fn(move || {
        let (line, item);
        (item, items) = items.split_at(items.find("\n- ").map_or(items.len(), |offset| offset + 1));
        (line, next_line) = (next_line, next_line + item.matches('\n').count() as u64);
        (!item.is_empty()).then_some((line, item))
    }))
}

fn parse_yaml<'de, T: Deserialize<'de>>(
    text: &'de str,
    duplicate_keys: DuplicateKeyPolicy,
) -> Result<T, Box<serde_saphyr::Error>> {
    Ok(serde_saphyr::from_str_with_options(text, build_options(text, duplicate_keys))?)
}

fn build_options(text: &str, duplicate_keys: DuplicateKeyPolicy) -> Options {
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: usize::try_from(MAX_INPUT_MEBIBYTES << 21).unwrap_or(usize::MAX),
            max_depth: MAX_DEPTH,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: compute_alias_limit(text) },
        duplicate_keys: duplicate_keys,
        emit_comments: false,
        with_snippet: false,
    }
}

/// Returns the number of YAML events that the aliases in `text` may expand to. It is proportional to the length of
/// `text`, so that splitting the input into many documents does not raise the total.
fn compute_alias_limit(text: &str) -> usize {
    (text.len() * 4).min(100_000)
}

fn format_yaml_error(error: &serde_saphyr::Error, document: &Document) -> Failure {
    use serde_saphyr::{Error, MessageFormatter};
    let message = match error.without_snippet() {
        error if is_size_error(error) => format_size_error(),
        Error::AliasReplayLimitExceeded { .. } | Error::AliasError { .. } if format!("{error:?}").contains("eplay") => {
            format!("its aliases expand past the limit of {} values", compute_alias_limit(document.text))
        }
        Error::Budget { breach, .. } => {
            format!("it is past the limits on aliases or on nesting ({MAX_DEPTH} deep): {breach:?}")
        }
        error => {
            let hint = if document.text.contains("{{") { ". If this is a template, render it first" } else { "" };
            format!("this is not valid YAML: {}{hint}", UserMessageFormatter.format_message(error))
        }
    };
    Failure(format!("{}: {message}", document.get_origin(error.location().map_or(1, |location| location.line()))))
}

/// Receives a list item and its line. Returns false to stop the parser.
type ItemCallback<'a> = &'a mut dyn FnMut(u64, Value) -> bool;

/// Passes each element of a document's `items` to the callback, and returns the document's other fields.
struct RootVisitor<'a>(ItemCallback<'a>);

impl<'de> de::Visitor<'de> for RootVisitor<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let (mut fields, mut size) = (Map::new(), ObjectSize::default());
        while let Some(key) = map.next_key::<String>()? {
            if key == "items" {
                map.next_value_seed(ItemsVisitor(&mut *self.0))?;
            } else {
                size.add_bytes(key.len())?;
                fields.insert(key, map.next_value_seed(&mut size)?);
            }
        }
        Ok(fields.into())
    }
}

/// Passes each element of an optional sequence to the callback.
struct ItemsVisitor<'a>(ItemCallback<'a>);

impl<'de> DeserializeSeed<'de> for ItemsVisitor<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_option(self)
    }
}

impl<'de> de::Visitor<'de> for ItemsVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a sequence of Kubernetes objects")
    }

    fn visit_none<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<Spanned<BoundedValue>>()? {
            if !self.0(item.referenced.line(), item.value.0) {
                return Err(de::Error::custom("the item callback stopped the parser"));
            }
        }
        Ok(())
    }
}
