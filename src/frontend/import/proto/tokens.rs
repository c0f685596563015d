//! The words, strings and punctuation of protobuf's text format.

use crate::support::diagnostic::{Diagnostic, Result, bail, error};

pub struct Tokens<'a> {
    text: &'a [u8],
    rest: &'a [u8],
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        Self { text, rest: text }
    }

    /// The first byte of the next token.
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            self.rest = self.rest.trim_ascii_start();
            match self.rest.first() {
                Some(b'#') => self.take_while(usize::MAX, |byte| !matches!(byte, b'\n' | b'\r')),
                next => return next.copied(),
            };
        }
    }

    pub fn eat(&mut self, punctuation: u8) -> bool {
        let found = self.peek() == Some(punctuation);
        self.rest = &self.rest[usize::from(found)..];
        found
    }

    pub fn expect(&mut self, punctuation: u8) -> Result<()> {
        match self.eat(punctuation) {
            true => Ok(()),
            false => Err(self.expected(&format!("`{}`", char::from(punctuation)))),
        }
    }

    /// A name, a number or a type's URL.
    pub fn word(&mut self) -> Result<&'a str> {
        self.peek();
        let is_part = |byte: u8| byte.is_ascii_alphanumeric() || b"_.+-/".contains(&byte);
        match std::str::from_utf8(self.take_while(usize::MAX, is_part)) {
            Ok(word) if !word.is_empty() => Ok(word),
            _ => Err(self.expected("a name or a number")),
        }
    }

    /// Adjacent quoted strings, joined.
    pub fn string(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while let Some(quote @ (b'"' | b'\'')) = self.peek() {
            self.eat(quote);
            loop {
                let plain = |byte| byte != quote && byte != b'\\' && byte != b'\n';
                bytes.extend_from_slice(self.take_while(usize::MAX, plain));
                match self.rest.first() {
                    Some(b'\\') => self.escape(&mut bytes)?,
                    Some(b'\n') | None => bail!(Corrupt, "a string is not closed"),
                    Some(_) => break,
                }
            }
            self.eat(quote);
        }
        Ok(bytes)
    }

    fn escape(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        const LETTERS: &[u8] = b"abfnrtv?\\'\"";
        const MEANINGS: &[u8] = b"\x07\x08\x0c\n\r\t\x0b?\\'\"";
        let invalid = || error!(Corrupt, "a string has an invalid escape");
        let letter = *self.rest.get(1).ok_or_else(invalid)?;
        self.rest = &self.rest[if letter.is_ascii_digit() { 1 } else { 2 }..];
        let (radix, most_digits) = match letter {
            b'0'..=b'7' => (8, 3),
            b'x' | b'X' => (16, 2),
            b'u' => (16, 4),
            b'U' => (16, 8),
            _ => {
                bytes
                    .push(MEANINGS[LETTERS.iter().position(|&l| l == letter).ok_or_else(invalid)?]);
                return Ok(());
            }
        };
        let digits = self.take_while(most_digits, |byte| char::from(byte).is_digit(radix));
        let digits = digits.iter().filter_map(|&byte| char::from(byte).to_digit(radix));
        let code = digits.reduce(|code, digit| code * radix + digit).ok_or_else(invalid)?;
        if letter.eq_ignore_ascii_case(&b'u') {
            bytes
                .extend(char::from_u32(code).ok_or_else(invalid)?.encode_utf8(&mut [0; 4]).bytes());
        } else {
            bytes.push(u8::try_from(code).map_err(|_| invalid())?);
        }
        Ok(())
    }

    fn take_while(&mut self, most: usize, keep: impl Fn(u8) -> bool) -> &'a [u8] {
        let count = self.rest.iter().take(most).take_while(|&&byte| keep(byte)).count();
        let taken;
        (taken, self.rest) = self.rest.split_at(count);
        taken
    }

    pub fn expected(&mut self, what: &str) -> Diagnostic {
        match self.peek() {
            Some(byte) if byte.is_ascii_graphic() => {
                error!(Corrupt, "expected {what}, found `{}`", char::from(byte))
            }
            Some(byte) => error!(Corrupt, "expected {what}, found the byte {byte:#04x}")
                .with_help("a text protobuf must be saved as UTF-8"),
            None => error!(Corrupt, "the text is truncated: it ends inside a message"),
        }
    }

    /// Adds the position that reading has reached.
    pub fn locate(&self, error: Diagnostic) -> Diagnostic {
        let lines = self.text[..self.text.len() - self.rest.len()].split(|&byte| byte == b'\n');
        let column = lines.clone().next_back().unwrap_or_default().len() + 1;
        error.within(format_args!("line {}, column {column}", lines.count()))
    }
}
