//! Parses CTF 2's metadata, which is a sequence of JSON *fragments*, to the same blocks as TSDL gives.
//!
//! CTF 2 marks a field's meaning with a *role*, where version 1.8 goes by its name. So a field with a role
//! gets the name that it has in version 1.8.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::types::{Block, Document, Member, Number, RangedOption, Type};

/// Starts each fragment, as in RFC 7464.
pub const RECORD_SEPARATOR: char = '\x1e';
const BYTE_BITS: u32 = 8;

const NAMES_BY_ROLE: [(&str, &str); 9] = [
    ("packet-magic-number", "magic"),
    ("data-stream-class-id", "stream_id"),
    ("default-clock-timestamp", "timestamp_begin"),
    ("packet-end-default-clock-timestamp", "timestamp_end"),
    ("packet-content-length", "content_size"),
    ("packet-total-length", "packet_size"),
    ("packet-sequence-number", "packet_seq_num"),
    (
        "discarded-event-record-counter-snapshot",
        "events_discarded",
    ),
    ("event-record-class-id", "id"),
];

/// For each kind of fragment that becomes a block: the block's kind, and its keys by their JSON names.
struct BlockForm {
    fragment: &'static str,
    kind: &'static str,
    values: &'static [[&'static str; 2]],
    types: &'static [[&'static str; 2]],
}

const BLOCK_FORMS: [BlockForm; 4] = [
    BlockForm {
        fragment: "trace-class",
        kind: "trace",
        values: &[],
        types: &[["packet-header-field-class", "packet.header"]],
    },
    BlockForm {
        fragment: "clock-class",
        kind: "clock",
        values: &[["frequency", "freq"]],
        types: &[],
    },
    BlockForm {
        fragment: "data-stream-class",
        kind: "stream",
        values: &[["id", "id"]],
        types: &[
            ["packet-context-field-class", "packet.context"],
            ["event-record-header-field-class", "event.header"],
            ["event-record-common-context-field-class", "event.context"],
        ],
    },
    BlockForm {
        fragment: "event-record-class",
        kind: "event",
        values: &[
            ["id", "id"],
            ["data-stream-class-id", "stream_id"],
            ["name", "name"],
        ],
        types: &[
            ["specific-context-field-class", "context"],
            ["payload-field-class", "fields"],
        ],
    },
];

/// The properties of all kinds of field class together.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct FieldClass {
    r#type: String,
    roles: Vec<String>,
    length: u64,
    alignment: Option<u32>,
    minimum_alignment: Option<u32>,
    byte_order: String,
    preferred_display_base: u32,
    encoding: Option<String>,
    member_classes: Vec<Named>,
    options: Vec<Named>,
    element_field_class: Value,
    field_class: Value,
    length_field_location: Location,
    selector_field_location: Location,
    selector_field_ranges: Option<Vec<[serde_json::Number; 2]>>,
}

/// A structure's member, or a variant's option.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Named {
    name: String,
    field_class: Value,
    selector_field_ranges: Vec<[serde_json::Number; 2]>,
}

/// Leads to an earlier field. `null` in the path means the enclosing structure.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Location {
    path: Vec<Option<String>>,
}

#[derive(Default)]
struct Parser {
    blocks: Vec<Block>,
    aliases: FxHashMap<String, Parsed>,
    /// The fields of the current header or context that their roles have renamed.
    renamed: FxHashMap<String, &'static str>,
}

#[derive(Clone)]
struct Parsed {
    ty: Rc<Type>,
    name_by_role: Option<&'static str>,
}

/// Text that is not JSON ends the document, as the end of a cut file does. What is valid and cannot be
/// decoded is an error.
pub fn parse(text: &str) -> Result<Document, String> {
    let mut parser = Parser::default();
    let mut error = None;
    let fragments = text
        .split(RECORD_SEPARATOR)
        .filter(|text| !text.trim().is_empty());
    for (number, fragment) in (1..).zip(fragments) {
        match serde_json::from_str(fragment) {
            Ok(fragment) => parser
                .add_fragment(&fragment)
                .map_err(|cause| format!("fragment {number}: {cause}"))?,
            Err(cause) => {
                error = Some(format!("fragment {number}: {cause}"));
                break;
            }
        }
    }
    Ok(Document {
        blocks: parser.blocks,
        error,
    })
}

fn text_of(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), String::from)
}

impl Parser {
    fn add_fragment(&mut self, fragment: &Map<String, Value>) -> Result<(), String> {
        let property = |key: &str| fragment.get(key).unwrap_or(&Value::Null);
        let kind = property("type").as_str().ok_or("it has no type")?;
        if kind == "preamble" && property("version") != 2 {
            return Err(format!(
                "CTF version {} is not supported",
                property("version")
            ));
        }
        // A reader must refuse an extension that it does not know.
        if kind == "preamble"
            && property("extensions")
                .as_object()
                .is_some_and(|all| !all.is_empty())
        {
            return Err("it needs extensions of CTF 2, which are not supported".into());
        }
        if kind == "field-class-alias" {
            let parsed = self.field_class(property("field-class"))?;
            self.aliases.insert(text_of(property("name")), parsed);
        }
        if let Some(environment) = property("environment").as_object() {
            self.blocks.push(Block {
                kind: "env".into(),
                values: environment
                    .iter()
                    .map(|(key, value)| (key.clone(), text_of(value)))
                    .collect(),
                ..Block::default()
            });
        }
        let Some(form) = BLOCK_FORMS.iter().find(|form| form.fragment == kind) else {
            return Ok(());
        };
        let mut block = Block {
            kind: form.kind.into(),
            ..Block::default()
        };
        for &[json_key, key] in form.values {
            block.values.extend(
                fragment
                    .get(json_key)
                    .map(|value| (key.into(), text_of(value))),
            );
        }
        for &[json_key, key] in form.types {
            if let Some(class) = fragment.get(json_key) {
                self.renamed.clear();
                block.types.insert(key.into(), self.field_class(class)?.ty);
            }
        }
        self.blocks.push(block);
        Ok(())
    }

    /// `value` is a field class, or the name of an alias.
    fn field_class(&mut self, value: &Value) -> Result<Parsed, String> {
        if let Some(alias) = value.as_str() {
            return self
                .aliases
                .get(alias)
                .cloned()
                .ok_or(format!("{alias} is not an alias"));
        }
        let class = FieldClass::deserialize(value).map_err(|cause| cause.to_string())?;
        if let Some(encoding) = class
            .encoding
            .as_ref()
            .filter(|&encoding| encoding != "utf-8")
        {
            return Err(format!("strings in {encoding} are not supported"));
        }
        let by_role = NAMES_BY_ROLE
            .iter()
            .find(|(role, _)| class.roles.iter().any(|it| it == role));
        Ok(Parsed {
            name_by_role: by_role.map(|&(_, name)| name),
            ty: Rc::new(self.ty(&class)?),
        })
    }

    fn ty(&mut self, class: &FieldClass) -> Result<Type, String> {
        let byte = |is_text| {
            Rc::new(Type::Number(Number {
                bits: BYTE_BITS,
                align: BYTE_BITS,
                is_text,
                ..Number::default()
            }))
        };
        let length = match class.r#type.starts_with("dynamic-") {
            true => self.name_at(&class.length_field_location)?,
            false => class.length.to_string(),
        };
        Ok(match class.r#type.as_str() {
            kind if kind.starts_with("fixed-length-") => Type::Number(number(class)?),
            "null-terminated-string" => Type::String,
            "static-length-string" | "dynamic-length-string" => Type::Array {
                element: byte(true),
                length,
            },
            "static-length-blob" | "dynamic-length-blob" => Type::Array {
                element: byte(false),
                length,
            },
            "static-length-array" | "dynamic-length-array" => {
                if class.minimum_alignment > Some(BYTE_BITS) {
                    return Err("an array with an alignment of its own is not supported".into());
                }
                Type::Array {
                    element: self.field_class(&class.element_field_class)?.ty,
                    length,
                }
            }
            "structure" => Type::Struct {
                fields: class
                    .member_classes
                    .iter()
                    .map(|member| self.member(member))
                    .collect::<Result<_, _>>()?,
                min_align: class.minimum_alignment.unwrap_or(1),
            },
            "variant" => {
                let tag = self.name_at(&class.selector_field_location)?;
                let mut options = Vec::new();
                for option in &class.options {
                    add_options(
                        &mut options,
                        &option.selector_field_ranges,
                        &self.member(option)?,
                    );
                }
                Type::RangedVariant { tag, options }
            }
            "optional" => self.optional(class)?,
            other => return Err(format!("a field of the type `{other}` is not supported")),
        })
    }

    /// An optional field is a variant whose last option is empty.
    fn optional(&mut self, class: &FieldClass) -> Result<Type, String> {
        let tag = self.name_at(&class.selector_field_location)?;
        let member = |ty| Member {
            name: String::new(),
            ty,
        };
        let present = member(self.field_class(&class.field_class)?.ty);
        let absent = member(Rc::new(Type::Struct {
            fields: Vec::new(),
            min_align: 1,
        }));
        // Without ranges, the selector is a boolean.
        let is_true = vec![[1.into(), u64::MAX.into()]];
        let mut options = Vec::new();
        add_options(
            &mut options,
            class.selector_field_ranges.as_ref().unwrap_or(&is_true),
            &present,
        );
        add_options(&mut options, &[[0.into(), u64::MAX.into()]], &absent);
        Ok(Type::RangedVariant { tag, options })
    }

    fn member(&mut self, member: &Named) -> Result<Member, String> {
        let Parsed { ty, name_by_role } = self.field_class(&member.field_class)?;
        if let Some(name) = name_by_role {
            self.renamed.insert(member.name.clone(), name);
        }
        Ok(Member {
            name: tsdl_name(name_by_role.unwrap_or(&member.name)),
            ty,
        })
    }

    fn name_at(&self, location: &Location) -> Result<String, String> {
        let name = location
            .path
            .last()
            .and_then(Option::as_ref)
            .ok_or("a field's location is missing")?;
        Ok(tsdl_name(self.renamed.get(name).copied().unwrap_or(name)))
    }
}

/// TSDL puts an underscore before a name, and a dot in it would make it a path.
fn tsdl_name(name: &str) -> String {
    format!("_{}", name.replace('.', "_"))
}

fn add_options(
    options: &mut Vec<RangedOption>,
    ranges: &[[serde_json::Number; 2]],
    member: &Member,
) {
    for [first, last] in ranges {
        if let (Some(first), Some(last)) = (first.as_i128(), last.as_i128()) {
            options.push(RangedOption {
                first,
                last,
                member: member.clone(),
            });
        }
    }
}

fn number(class: &FieldClass) -> Result<Number, String> {
    let is_big_endian = class.byte_order == "big-endian";
    let bits = match u32::try_from(class.length) {
        Ok(bits @ 1..=64) => bits,
        _ => {
            return Err(format!(
                "a number of {} bits is not supported",
                class.length
            ));
        }
    };
    if is_big_endian && !bits.is_multiple_of(BYTE_BITS) {
        return Err("it is from a big-endian machine, which is not supported".into());
    }
    Ok(Number {
        bits,
        align: class.alignment.unwrap_or(1),
        is_signed: class.r#type == "fixed-length-signed-integer",
        is_float: class.r#type == "fixed-length-floating-point-number",
        is_text: false,
        is_hex: class.preferred_display_base == 16,
        is_clock: class
            .roles
            .iter()
            .any(|role| role == "default-clock-timestamp"),
        is_big_endian,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::decoder::{Decoder, PADDING_BYTES};
    use super::super::layout::{Compiler, Layout, Scope};
    use super::*;

    fn sequence(fragments: &[Value]) -> String {
        fragments
            .iter()
            .map(|it| format!("{RECORD_SEPARATOR}{it}\n"))
            .collect()
    }

    fn event(members: Value) -> Value {
        json!({"type": "event-record-class", "payload-field-class": {"type": "structure", "member-classes": members}})
    }

    #[test]
    fn aliases_optional_fields_and_dynamic_strings_decode() {
        let byte = json!({"type": "fixed-length-unsigned-integer", "length": 8, "alignment": 8, "byte-order": "little-endian"});
        let at = |name: &str| json!({"path": [name]});
        let text = sequence(&[
            json!({"type": "preamble", "version": 2}),
            json!({"type": "field-class-alias", "name": "u8", "field-class": byte}),
            event(json!([
                {"name": "has.extra", "field-class": "u8"},
                {"name": "extra", "field-class": {"type": "optional", "selector-field-location": at("has.extra"), "field-class": "u8"}},
                {"name": "size", "field-class": "u8"},
                {"name": "path", "field-class": {"type": "dynamic-length-string", "length-field-location": at("size")}},
            ])),
        ]);
        let document = parse(&text).unwrap();
        let mut compiler = Compiler::default();
        let mut layout = Layout::default();
        compiler
            .append(&mut layout, Scope::Payload, document.blocks[0].ty("fields"))
            .unwrap();
        for bytes in [&b"\x00\x02ab"[..], b"\x01\x07\x02ab"] {
            let mut decoder = Decoder {
                packet: [bytes, &[0; PADDING_BYTES]].concat(),
                end_bit: 8 * bytes.len(),
                values: vec![0; compiler.slot_count()],
                ..Decoder::default()
            };
            decoder.decode(&layout).unwrap();
            assert!(
                decoder
                    .describe(&layout.fields)
                    .ends_with("size = 2, path = \"ab\"")
            );
        }
    }

    #[test]
    fn what_cannot_be_decoded_is_named_and_a_cut_fragment_ends_the_document() {
        let refusal = |fragment| parse(&sequence(&[fragment])).err().unwrap();
        let varint = event(
            json!([{"name": "a", "field-class": {"type": "variable-length-signed-integer"}}]),
        );
        assert!(refusal(varint).contains("variable-length-signed-integer"));
        assert!(
            refusal(json!({"type": "preamble", "version": 2, "extensions": {"x": {}}}))
                .contains("extensions")
        );
        let whole = sequence(&[event(json!([])), event(json!([]))]);
        let cut = parse(&whole[..whole.len() - 9]).unwrap();
        assert_eq!((cut.blocks.len(), cut.error.is_some()), (1, true));
    }
}
