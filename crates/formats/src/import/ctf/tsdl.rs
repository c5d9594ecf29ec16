//! Parses TSDL, the language of CTF 1.8's metadata, by recursive descent. Appendix C of the CTF
//! specification has the grammar.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::lexer::{is_word_character, tokenize};
use super::types::{Block, Document, Label, Member, Number, Type, parse_integer};

const MAX_NESTING: u32 = 32;
const MAX_ARRAY_DIMENSIONS: usize = 8;
const MAX_NUMBER_BITS: i128 = 64;
const MAX_ALIGN_BITS: i128 = 512;

pub fn parse(text: &str) -> Document {
    let tokens = tokenize(text);
    let mut parser = Parser {
        tokens: &tokens,
        named_types: FxHashMap::default(),
        depth: 0,
    };
    let mut blocks = Vec::new();
    let error = parser.top_level(&mut blocks).err();
    Document { blocks, error }
}

/// The error is a message for the user.
type Parsed<T> = Result<T, String>;

/// What comes after a type. A type's name may be several words, as in `unsigned long size;`, so the
/// parser must know whether the last word belongs to the type.
#[derive(Clone, Copy, PartialEq)]
enum FollowedBy {
    FieldName,
    Punctuation,
}

struct Parser<'a> {
    /// The tokens that are not consumed yet.
    tokens: &'a [&'a str],
    /// Aliases, and named compound types under keys such as "struct packet_context".
    named_types: FxHashMap<String, Rc<Type>>,
    /// How many types enclose the one being parsed.
    depth: u32,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> Option<&'a str> {
        self.tokens.first().copied()
    }

    fn next(&mut self) -> Parsed<&'a str> {
        match self.tokens.split_off_first() {
            Some(token) => Ok(token),
            None => Err("it ends too soon".into()),
        }
    }

    /// Consumes `token` if it comes next, and returns whether it did.
    fn eat(&mut self, token: &str) -> bool {
        let is_next = self.peek() == Some(token);
        if is_next {
            self.tokens = &self.tokens[1..];
        }
        is_next
    }

    fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) {
            Ok(())
        } else {
            Err(format!("{token} is missing before {}", self.next()?))
        }
    }

    /// The next token, without quotes.
    fn value(&mut self) -> Parsed<String> {
        Ok(self.next()?.trim_matches('"').into())
    }

    fn type_name(&mut self, followed_by: FollowedBy) -> String {
        let tokens = self.tokens.iter();
        let mut words = tokens
            .take_while(|token| token.starts_with(is_word_character))
            .count();
        if followed_by == FollowedBy::FieldName {
            words = words.saturating_sub(1);
        }
        let (name, rest) = self.tokens.split_at(words);
        self.tokens = rest;
        name.join(" ")
    }

    fn top_level(&mut self, blocks: &mut Vec<Block>) -> Parsed<()> {
        while let Some(keyword) = self.peek() {
            if self.eat_alias()? {
                continue;
            }
            if matches!(keyword, "struct" | "enum" | "variant") {
                self.ty(FollowedBy::Punctuation)?;
            } else {
                let kind = self.value()?;
                blocks.push(Block {
                    kind,
                    ..self.block()?
                });
            }
            self.expect(";")?;
        }
        Ok(())
    }

    /// `{ key = value; key := type; }`
    fn block(&mut self) -> Parsed<Block> {
        let mut block = Block::default();
        self.expect("{")?;
        while !self.eat("}") {
            if self.eat_alias()? {
                continue;
            }
            let key = self.value()?;
            if self.eat(":=") {
                block.types.insert(key, self.ty(FollowedBy::Punctuation)?);
            } else {
                self.expect("=")?;
                block.values.insert(key, self.value()?);
            }
            self.expect(";")?;
        }
        Ok(block)
    }

    /// Consumes `typealias type := name;` or `typedef type name;`, and returns whether one came next.
    fn eat_alias(&mut self) -> Parsed<bool> {
        if self.eat("typealias") {
            let ty = self.ty(FollowedBy::Punctuation)?;
            self.expect(":=")?;
            let name = self.type_name(FollowedBy::Punctuation);
            self.named_types.insert(name, ty);
        } else if self.eat("typedef") {
            let Member { name, ty } = self.member()?;
            self.named_types.insert(name, ty);
        } else {
            return Ok(false);
        }
        self.expect(";")?;
        Ok(true)
    }

    /// `type name`, or an array: `type name[length]`.
    fn member(&mut self) -> Parsed<Member> {
        let mut ty = self.ty(FollowedBy::FieldName)?;
        let name = self.value()?;
        let mut lengths = Vec::new();
        while lengths.len() < MAX_ARRAY_DIMENSIONS && self.eat("[") {
            lengths.push(self.value()?);
            self.expect("]")?;
        }
        for length in lengths.into_iter().rev() {
            ty = Rc::new(Type::Array {
                element: ty,
                length,
            });
        }
        Ok(Member { name, ty })
    }

    /// The body of a struct or a variant, after its opening brace.
    fn members(&mut self) -> Parsed<Vec<Member>> {
        let mut members = Vec::new();
        while !self.eat("}") {
            if !self.eat_alias()? {
                members.push(self.member()?);
                self.expect(";")?;
            }
        }
        Ok(members)
    }

    /// The block after `keyword`, which is `integer` or `floating_point`.
    fn number(&mut self, keyword: &str) -> Parsed<Number> {
        let block = self.block()?;
        // An integer has a size. A float has the widths of its exponent and its mantissa.
        let widths = ["size", "exp_dig", "mant_dig"].iter();
        let bits: i128 = widths.filter_map(|key| block.integer(key)).sum();
        let default_align = if bits % 8 == 0 { 8 } else { 1 };
        let align = block.integer("align").unwrap_or(default_align);
        if !(1..=MAX_NUMBER_BITS).contains(&bits) || !(1..=MAX_ALIGN_BITS).contains(&align) {
            return Err(format!(
                "a number has {bits} bits aligned to {align}, and the limits are {MAX_NUMBER_BITS} and {MAX_ALIGN_BITS}"
            ));
        }
        Ok(Number {
            bits: bits as u32,
            align: align as u32,
            is_float: keyword == "floating_point",
            is_signed: matches!(block.text("signed"), Some("1" | "true" | "TRUE")),
            is_text: matches!(block.text("encoding"), Some("UTF8" | "ASCII")),
            is_hex: matches!(block.text("base"), Some("16" | "hex" | "hexadecimal" | "x")),
            is_clock: block.text("map").is_some(),
            is_big_endian: matches!(block.text("byte_order"), Some("be" | "network")),
        })
    }

    /// The body of an enum, after its opening brace: `a, b = 5, c = 6 ... 9 }`.
    fn labels(&mut self) -> Parsed<Vec<Label>> {
        let mut labels = Vec::new();
        let mut next_value = 0;
        while !self.eat("}") {
            let name = self.value()?;
            let first = if self.eat("=") {
                self.label_value(&name)?
            } else {
                next_value
            };
            let last = if self.eat("...") {
                self.label_value(&name)?
            } else {
                first
            };
            labels.push(Label { name, first, last });
            next_value = last + 1;
            self.eat(",");
        }
        Ok(labels)
    }

    fn label_value(&mut self, label: &str) -> Parsed<i128> {
        parse_integer(self.next()?).ok_or_else(|| format!("{label} has no number"))
    }

    /// What follows `keyword`, which is `struct`, `enum` or `variant`:
    /// `name : container <tag> { body }`, where each part is optional. Without a body, the name refers
    /// to an earlier definition.
    fn compound(&mut self, keyword: &str) -> Parsed<Rc<Type>> {
        let mut name = None;
        if self
            .peek()
            .is_some_and(|token| token.starts_with(is_word_character))
        {
            name = Some(format!("{keyword} {}", self.next()?));
        }
        let container = if self.eat(":") {
            Some(self.ty(FollowedBy::Punctuation)?)
        } else {
            self.named_types.get("int").cloned()
        };
        let mut tag = String::new();
        if self.eat("<") {
            tag = self.value()?;
            self.expect(">")?;
        }
        if !self.eat("{") {
            return self.earlier_compound(&name.unwrap_or_default(), tag);
        }

        let ty = Rc::new(match keyword {
            "enum" => {
                let Some(&Type::Number(container)) = container.as_deref() else {
                    return Err("an enum is not held in an integer".into());
                };
                Type::Enum {
                    container,
                    labels: self.labels()?,
                }
            }
            "variant" => Type::Variant {
                tag,
                options: self.members()?,
            },
            _ => Type::Struct {
                fields: self.members()?,
                min_align: self.struct_alignment()?,
            },
        });
        if let Some(name) = name {
            self.named_types.insert(name, ty.clone());
        }
        Ok(ty)
    }

    /// Looks up a compound type by name. Each use of a variant gives its own `tag`.
    fn earlier_compound(&self, name: &str, tag: String) -> Parsed<Rc<Type>> {
        let Some(ty) = self.named_types.get(name) else {
            return Err(format!("{name} is not defined"));
        };
        Ok(match ty.as_ref() {
            Type::Variant { options, .. } => Rc::new(Type::Variant {
                tag,
                options: options.clone(),
            }),
            _ => ty.clone(),
        })
    }

    /// The optional `align(bits)` after a struct's body.
    fn struct_alignment(&mut self) -> Parsed<u32> {
        if !self.eat("align") {
            return Ok(1);
        }
        self.expect("(")?;
        let bits = parse_integer(self.next()?).unwrap_or(1);
        self.expect(")")?;
        Ok(bits.clamp(1, MAX_ALIGN_BITS) as u32)
    }

    /// Any type: a definition, or the name of an earlier one.
    fn ty(&mut self, followed_by: FollowedBy) -> Parsed<Rc<Type>> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(format!("types nest deeper than the limit of {MAX_NESTING}"));
        }
        let ty = match self.peek() {
            Some(keyword @ ("struct" | "enum" | "variant")) => {
                self.next()?;
                self.compound(keyword)?
            }
            Some(keyword @ ("integer" | "floating_point")) => {
                self.next()?;
                Rc::new(Type::Number(self.number(keyword)?))
            }
            Some("string") => {
                self.next()?;
                if self.peek() == Some("{") {
                    self.block()?;
                }
                Rc::new(Type::String)
            }
            _ => {
                let name = self.type_name(followed_by);
                let Some(ty) = self.named_types.get(&name) else {
                    return Err(format!("the type {name} is not defined"));
                };
                ty.clone()
            }
        };
        self.depth -= 1;
        Ok(ty)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_enums_labels_count_on_from_the_last_value() {
        let document = parse(
            "typealias integer { size = 8; } := unsigned char;
             event { id = 0x10; kind := enum : unsigned char { a, b = 5 ... 9, c }; };",
        );
        assert_eq!(document.error, None);
        assert_eq!(document.blocks[0].integer("id"), Some(16));
        let Some(Type::Enum { labels, .. }) = document.blocks[0].ty("kind") else {
            panic!("kind is an enum");
        };
        let ranges: Vec<_> = labels
            .iter()
            .map(|label| label.first..=label.last)
            .collect();
        assert_eq!(ranges, [0..=0, 5..=9, 10..=10]);
    }

    #[test]
    fn blocks_before_a_cut_are_kept() {
        let document = parse(r#"env { hostname = "a"; }; event { name ="#);
        assert_eq!(document.blocks.len(), 1);
        assert_eq!(document.blocks[0].text("hostname"), Some("a"));
        assert_eq!(document.error.unwrap(), "it ends too soon");
    }

    #[test]
    fn deep_nesting_is_an_error_and_not_a_stack_overflow() {
        let error = parse(&"struct { ".repeat(100_000)).error.unwrap();
        assert_eq!(error, "types nest deeper than the limit of 32");
    }
}
