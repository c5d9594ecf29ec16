//! Parses TSDL, the language of CTF 1.8's metadata.

use std::rc::Rc;

use rustc_hash::FxHashMap;

const DEEPEST: u32 = 32;

#[derive(Clone, Copy, Default)]
pub struct Number {
    pub bits: u32,
    pub align: u32,
    pub signed: bool,
    pub is_float: bool,
    pub is_text: bool,
    pub is_hex: bool,
    pub is_clock: bool,
    pub is_big_endian: bool,
}

pub type Fields = Vec<(String, Rc<Type>)>;

pub enum Type {
    Number(Number),
    /// With each label's first and last value.
    Enum(Number, Vec<(String, i128, i128)>),
    Text,
    /// With the least alignment.
    Struct(Fields, u32),
    /// The length is a number, or the name of an earlier field.
    Array(Rc<Type>, String),
    Variant(String, Fields),
}

/// As `event { name = "a"; fields := struct { }; };`.
#[derive(Default)]
pub struct Block {
    pub kind: String,
    pub values: FxHashMap<String, String>,
    pub types: FxHashMap<String, Rc<Type>>,
}

impl Block {
    pub fn number(&self, key: &str) -> Option<i128> {
        number(self.values.get(key)?)
    }
}

pub fn number(text: &str) -> Option<i128> {
    let (sign, digits) = text
        .strip_prefix('-')
        .map_or((1, text), |digits| (-1, digits));
    let digits = digits.trim_end_matches(['u', 'U', 'l', 'L']);
    let value = digits
        .strip_prefix("0x")
        .map_or_else(|| digits.parse(), |hex| u64::from_str_radix(hex, 16));
    value.ok().map(|value| sign * i128::from(value))
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || "_.-".contains(character)
}

fn tokens(mut text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = {
        text = text.trim_start();
        text.chars().next()
    } {
        let past = |end: &str| {
            text[2..]
                .find(end)
                .map_or(text.len(), |at| 2 + at + end.len())
        };
        let mut escaped = false;
        let closes = |character| {
            (
                character == '"' && !escaped,
                escaped = character == '\\' && !escaped,
            )
                .0
        };
        let (length, is_comment) = match first {
            _ if text.starts_with("/*") => (past("*/"), true),
            _ if text.starts_with("//") => (past("\n"), true),
            _ if text.starts_with(":=") => (2, false),
            '"' => (
                text[1..].find(closes).map_or(text.len(), |at| at + 2),
                false,
            ),
            _ if text.starts_with("...") => (3, false),
            _ if is_word(first) => {
                let word = &text[..text.find(|it| !is_word(it)).unwrap_or(text.len())];
                (word.find("...").unwrap_or(word.len()), false)
            }
            _ => (first.len_utf8(), false),
        };
        tokens.extend((!is_comment).then(|| &text[..length]));
        text = &text[length..];
    }
    tokens
}

struct Parser<'a> {
    rest: &'a [&'a str],
    named: FxHashMap<String, Rc<Type>>,
    depth: u32,
}

type Parsed<T> = Result<T, String>;

impl<'a> Parser<'a> {
    fn next(&mut self) -> Parsed<&'a str> {
        self.rest
            .split_off_first()
            .copied()
            .ok_or_else(|| "it ends too soon".into())
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.first() == Some(&token) && self.next().is_ok()
    }

    fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) {
            Ok(())
        } else {
            Err(format!("{token} is missing before {}", self.next()?))
        }
    }

    /// The words that come next, but for the last `spare` of them.
    fn words(&mut self, spare: usize) -> String {
        let count = self
            .rest
            .iter()
            .take_while(|token| token.starts_with(is_word))
            .count();
        self.rest
            .split_off(..count.saturating_sub(spare))
            .unwrap_or_default()
            .join(" ")
    }

    fn value(&mut self) -> Parsed<String> {
        Ok(self.next()?.trim_matches('"').into())
    }

    fn block(&mut self) -> Parsed<Block> {
        let mut block = Block::default();
        self.expect("{")?;
        while !self.eat("}") {
            if self.alias()? {
                continue;
            }
            let key = self.value()?;
            if self.eat(":=") {
                block.types.insert(key, self.kind(0)?);
            } else {
                self.expect("=")?;
                block.values.insert(key, self.value()?);
            }
            self.expect(";")?;
        }
        Ok(block)
    }

    fn alias(&mut self) -> Parsed<bool> {
        let (name, kind) = if self.eat("typealias") {
            let kind = self.kind(0)?;
            self.expect(":=")?;
            (self.words(0), kind)
        } else if self.eat("typedef") {
            self.field()?
        } else {
            return Ok(false);
        };
        self.named.insert(name, kind);
        self.expect(";").map(|()| true)
    }

    fn field(&mut self) -> Parsed<(String, Rc<Type>)> {
        let (mut kind, name, mut lengths) = (self.kind(1)?, self.value()?, Vec::new());
        while lengths.len() < 8 && self.eat("[") {
            lengths.push(self.value()?);
            self.expect("]")?;
        }
        kind = lengths
            .into_iter()
            .rfold(kind, |kind, length| Rc::new(Type::Array(kind, length)));
        Ok((name, kind))
    }

    fn fields(&mut self) -> Parsed<Fields> {
        let mut fields = Vec::new();
        while !self.eat("}") {
            if !self.alias()? {
                fields.push(self.field()?);
                self.expect(";")?;
            }
        }
        Ok(fields)
    }

    fn number(&mut self, is_float: bool) -> Parsed<Number> {
        let block = self.block()?;
        let is = |key: &str, values: &[&str]| {
            block
                .values
                .get(key)
                .is_some_and(|it| values.contains(&it.as_str()))
        };
        let bits: i128 = ["size", "exp_dig", "mant_dig"]
            .iter()
            .filter_map(|key| block.number(key))
            .sum();
        let align = block
            .number("align")
            .unwrap_or(if bits % 8 == 0 { 8 } else { 1 });
        if !(1..=64).contains(&bits) || !(1..=512).contains(&align) {
            return Err(format!(
                "a number has {bits} bits aligned to {align}, and the limits are 64 and 512"
            ));
        }
        Ok(Number {
            bits: bits as u32,
            align: align as u32,
            is_float,
            signed: is("signed", &["1", "true", "TRUE"]),
            is_text: is("encoding", &["UTF8", "ASCII"]),
            is_hex: is("base", &["16", "hex", "hexadecimal", "x"]),
            is_clock: block.values.contains_key("map"),
            is_big_endian: is("byte_order", &["be", "network"]),
        })
    }

    fn labels(&mut self) -> Parsed<Vec<(String, i128, i128)>> {
        let mut labels: Vec<(String, i128, i128)> = Vec::new();
        while !self.eat("}") {
            let (label, next) = (self.value()?, labels.last().map_or(0, |last| last.2 + 1));
            let mut bound = |sign, otherwise| {
                if self.eat(sign) {
                    number(self.next()?).ok_or_else(|| format!("{label} has no number"))
                } else {
                    Ok(otherwise)
                }
            };
            let first = bound("=", next)?;
            let last = bound("...", first)?;
            labels.push((label, first, last));
            self.eat(",");
        }
        Ok(labels)
    }

    /// A struct, an enum or a variant, which may define a name or use one.
    fn compound(&mut self, keyword: &str) -> Parsed<Rc<Type>> {
        let name = self
            .rest
            .first()
            .filter(|token| token.starts_with(is_word))
            .map(|name| format!("{keyword} {name}"));
        name.iter().try_for_each(|_| self.next().map(drop))?;
        let container = if self.eat(":") {
            Some(self.kind(0)?)
        } else {
            self.named.get("int").cloned()
        };
        let tag = if self.eat("<") {
            (self.value()?, self.expect(">")?).0
        } else {
            String::new()
        };
        if !self.eat("{") {
            let name = name.unwrap_or_default();
            let known = self
                .named
                .get(&name)
                .ok_or_else(|| format!("{name} is not defined"))?;
            return Ok(if let Type::Variant(_, options) = &**known {
                Rc::new(Type::Variant(tag, options.clone()))
            } else {
                known.clone()
            });
        }
        let kind = Rc::new(match (keyword, container.as_deref()) {
            ("enum", Some(Type::Number(number))) => Type::Enum(*number, self.labels()?),
            ("enum", _) => return Err("an enum is not held in an integer".into()),
            ("variant", _) => Type::Variant(tag, self.fields()?),
            _ => {
                let fields = self.fields()?;
                let align = if self.eat("align") {
                    (self.expect("(")?, number(self.next()?), self.expect(")")?).1
                } else {
                    None
                };
                Type::Struct(fields, align.unwrap_or(1).clamp(1, 512) as u32)
            }
        });
        self.named.extend(name.map(|name| (name, kind.clone())));
        Ok(kind)
    }

    /// `spare` is how many words follow the type's own.
    fn kind(&mut self, spare: usize) -> Parsed<Rc<Type>> {
        self.depth += 1;
        let kind = match self.rest.first().copied().unwrap_or_default() {
            _ if self.depth > DEEPEST => {
                return Err(format!("types nest deeper than the limit of {DEEPEST}"));
            }
            keyword @ ("struct" | "enum" | "variant") => {
                self.next().and_then(|_| self.compound(keyword))?
            }
            keyword @ ("integer" | "floating_point") => Rc::new(Type::Number(
                self.next()
                    .and_then(|_| self.number(keyword != "integer"))?,
            )),
            "string" => {
                self.next()?;
                if self.rest.first() == Some(&"{") {
                    self.block()?;
                }
                Rc::new(Type::Text)
            }
            _ => {
                let name = self.words(spare);
                self.named
                    .get(&name)
                    .cloned()
                    .ok_or_else(|| format!("the type {name} is not defined"))?
            }
        };
        self.depth -= 1;
        Ok(kind)
    }
}

/// The blocks up to the first error, and that error.
pub fn parse(text: &str) -> (Vec<Block>, Option<String>) {
    let (tokens, mut blocks) = (tokens(text), Vec::new());
    let mut parser = Parser {
        rest: &tokens,
        named: FxHashMap::default(),
        depth: 0,
    };
    let mut all = || {
        while let Some(&keyword) = parser.rest.first() {
            if parser.alias()? {
                continue;
            } else if ["struct", "enum", "variant"].contains(&keyword) {
                parser.kind(0)?;
            } else {
                blocks.push(Block {
                    kind: parser.value()?,
                    ..parser.block()?
                });
            }
            parser.expect(";")?;
        }
        Ok(())
    };
    let error = all().err();
    (blocks, error)
}
