//! Splits TSDL, the C-like language of CTF 1.8's metadata, into tokens for the parser.

/// Whether `character` can be part of a name, a dotted path or a number.
pub fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || "_.-".contains(character)
}

/// The tokens of `text`, without comments. A string keeps its quotes. A string or a comment that is
/// never closed runs to the end of the text.
pub fn tokenize(text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        if let Some(comment) = rest.strip_prefix("/*") {
            rest = skip_past(comment, "*/");
        } else if let Some(comment) = rest.strip_prefix("//") {
            rest = skip_past(comment, "\n");
        } else {
            let (token, after) = rest.split_at(token_length(rest, first));
            tokens.push(token);
            rest = after;
        }
        rest = rest.trim_start();
    }
    tokens
}

fn skip_past<'a>(text: &'a str, terminator: &str) -> &'a str {
    text.split_once(terminator).map_or("", |(_, after)| after)
}

/// The length in bytes of the token that starts `text`, whose first character is `first`.
fn token_length(text: &str, first: char) -> usize {
    if let Some(operator) = [":=", "..."]
        .iter()
        .find(|&operator| text.starts_with(operator))
    {
        operator.len()
    } else if first == '"' {
        string_length(text)
    } else if is_word_character(first) {
        let end = text.find(|c| !is_word_character(c)).unwrap_or(text.len());
        // A range such as `0...30` is three tokens.
        text[..end].find("...").unwrap_or(end)
    } else {
        first.len_utf8()
    }
}

/// The length of the string literal that starts `text`, with both quotes.
fn string_length(text: &str) -> usize {
    let mut is_escaped = false;
    for (offset, character) in text.char_indices().skip(1) {
        if character == '"' && !is_escaped {
            return offset + 1;
        }
        is_escaped = character == '\\' && !is_escaped;
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_are_dropped_and_ranges_are_split() {
        let tokens = tokenize("a.b := /* no */ 0...30; // no\n é /* never closed");
        assert_eq!(tokens, ["a.b", ":=", "0", "...", "30", ";", "é"]);
    }

    #[test]
    fn only_an_unescaped_quote_ends_a_string() {
        let tokens = tokenize(r#""a\"//" "b\\" "open"#);
        assert_eq!(tokens, [r#""a\"//""#, r#""b\\""#, r#""open"#]);
    }
}
