//! Splits SQL into tokens as the server does, and gives each placeholder its value.
//!
//! This runs for every statement of every fill, so it borrows from the text. Comments and strings
//! end here, and the parser, whose rules for them differ from the servers', never sees one.

use serde_json::Value;

use super::{
    constant::Constant,
    refusal::{Name, Refusal},
};
use crate::feed::catalog::Dialect::{self, MySql, Postgres};

const UNTERMINATED: Refusal = Refusal::Unparsable("a quote or comment that doesn't end");
const MYSQL_OPERATORS: [&str; 12] =
    ["<=>", "->>", "->", "<=", ">=", "<>", "!=", "<<", ">>", ":=", "||", "&&"];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token<'s> {
    /// A keyword or a bare name.
    Word(&'s str),
    /// A name with its quotes. In MySQL's double quotes it may be a string.
    Quoted(&'s str),
    Symbol(&'s str),
    Constant(Constant<'s>),
    /// What follows MySQL's `@@`.
    Setting(&'s str),
}

impl Token<'_> {
    pub(super) fn is(&self, word: &str) -> bool {
        matches!(self, Self::Word(own) if own.eq_ignore_ascii_case(word))
    }

    /// Takes words with spaces between them.
    pub(super) fn is_any(&self, words: &str) -> bool {
        words.split(' ').any(|word| self.is(word))
    }
}

pub(super) fn tokens<'s>(
    sql: &'s str,
    params: &'s [Value],
    dialect: Dialect,
) -> Result<Vec<Token<'s>>, Refusal> {
    let mut lexer = Lexer::new(sql, params, dialect).run()?;
    // On PostgreSQL `?` is an operator, unless nothing else can stand for the parameters.
    if dialect == Postgres && !params.is_empty() && !lexer.has_numbered && sql.contains('?') {
        lexer = Lexer { takes_marks: true, ..Lexer::new(sql, params, dialect) }.run()?;
    }
    if lexer.marks > 0 && !params.is_empty() && (lexer.marks != params.len() || lexer.has_numbered)
    {
        return Err(Refusal::Unparsable("more or fewer placeholders than parameters"));
    }
    // Under NO_BACKSLASH_ESCAPES, `\'` ends a string. The session's mode isn't known, so the text
    // counts only if that reading is impossible.
    if lexer.has_escaped_quote && dialect == MySql {
        let other = Lexer { takes_escapes: false, ..Lexer::new(sql, params, dialect) }.run();
        if other.err() != Some(UNTERMINATED) {
            return Err(Refusal::Unparsable("quotes whose meaning depends on sql_mode"));
        }
    }
    Ok(lexer.tokens)
}

struct Lexer<'s> {
    rest: &'s str,
    params: &'s [Value],
    dialect: Dialect,
    /// Whether a backslash in a plain string escapes.
    takes_escapes: bool,
    /// Whether `?` is a placeholder.
    takes_marks: bool,
    tokens: Vec<Token<'s>>,
    marks: usize,
    has_numbered: bool,
    has_escaped_quote: bool,
}

impl<'s> Lexer<'s> {
    fn new(sql: &'s str, params: &'s [Value], dialect: Dialect) -> Self {
        Self {
            rest: sql,
            params,
            dialect,
            takes_escapes: dialect == MySql,
            takes_marks: dialect == MySql,
            tokens: Vec::with_capacity(sql.len() / 6),
            marks: 0,
            has_numbered: false,
            has_escaped_quote: false,
        }
    }

    fn run(mut self) -> Result<Self, Refusal> {
        while !self.rest.is_empty() {
            let token = self.next()?;
            self.tokens.extend(token);
        }
        Ok(self)
    }

    /// None for space or a comment.
    fn next(&mut self) -> Result<Option<Token<'s>>, Refusal> {
        Ok(Some(match (self.dialect, self.rest.as_bytes()) {
            (_, [b' ' | b'\t'..=b'\r', ..]) => {
                self.take(1);
                return Ok(None);
            }
            (Postgres, [b'-', b'-', ..]) => {
                self.take_while(|byte| !b"\r\n".contains(&byte));
                return Ok(None);
            }
            (MySql, [b'#', ..] | [b'-', b'-'] | [b'-', b'-', 0..=b' ' | 0x7f, ..]) => {
                self.take_while(|byte| byte != b'\n');
                return Ok(None);
            }
            (_, [b'/', b'*', ..]) => return self.comment().map(|()| None),
            (_, [b'\'', ..]) => Token::Constant(self.string(self.takes_escapes)?),
            (Postgres, [b'e' | b'E', b'\'', ..]) => {
                self.take(1);
                Token::Constant(self.string(true)?)
            }
            (_, [b'b' | b'B' | b'x' | b'X' | b'n' | b'N', b'\'', ..]) => {
                self.take(1);
                self.string(self.takes_escapes)?;
                Token::Constant(Constant::Unknown)
            }
            (Postgres, [b'u' | b'U', b'&', b'\'' | b'"', ..]) => {
                return Err(Refusal::Unparsable("a Unicode escape"));
            }
            (_, [quote @ b'"', ..]) | (MySql, [quote @ b'`', ..]) => self.quoted(*quote)?,
            (_, [b'$', b'0'..=b'9', ..]) => {
                self.take(1);
                self.has_numbered = true;
                let number = self.take_while(is_in_word).parse::<usize>();
                let number = number.map_err(|_| Refusal::Unparsable("an odd placeholder"))?;
                self.param(number.wrapping_sub(1))
            }
            (_, [b'?', ..]) if self.takes_marks => {
                self.take(1);
                self.marks += 1;
                self.param(self.marks - 1)
            }
            (Postgres, [b'$', ..]) => self.dollar_string()?,
            (MySql, [b'@', b'@', ..]) => {
                self.take(2);
                Token::Setting(self.take_while(|byte| is_in_word(byte) || byte == b'.'))
            }
            (MySql, [b'@', ..]) => return Err(Refusal::Session(Name::of("user variables"))),
            (_, [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..]) => self.number()?,
            (_, [b'-', b'0'..=b'9', ..])
                if matches!(self.tokens.last(), Some(Token::Symbol("=" | "(" | "," | "["))) =>
            {
                self.number()?
            }
            (_, [byte, ..]) if is_in_word(*byte) => Token::Word(self.take_while(is_in_word)),
            (_, [b'(' | b')' | b',' | b'.' | b';', ..]) => Token::Symbol(self.take(1)),
            (Postgres, [b':', b':' | b'=', ..]) => Token::Symbol(self.take(2)),
            (Postgres, [b':' | b'[' | b']', ..]) => Token::Symbol(self.take(1)),
            _ => Token::Symbol(self.operator()?),
        }))
    }

    /// The end must be at the start of a character.
    fn take(&mut self, bytes: usize) -> &'s str {
        let (taken, rest) = self.rest.split_at_checked(bytes).unwrap_or((self.rest, ""));
        self.rest = rest;
        taken
    }

    fn take_while(&mut self, goes_on: impl Fn(u8) -> bool) -> &'s str {
        self.take(self.rest.bytes().take_while(|byte| goes_on(*byte)).count())
    }

    fn param(&self, index: usize) -> Token<'s> {
        Token::Constant(self.params.get(index).map_or(Constant::Unknown, Constant::Param))
    }

    fn comment(&mut self) -> Result<(), Refusal> {
        let (bytes, mut at, mut depth) = (self.rest.as_bytes(), 2, 1);
        while depth > 0 {
            match bytes.get(at..at + 2).ok_or(UNTERMINATED)? {
                b"*/" => (at, depth) = (at + 2, depth - 1),
                b"/*" if self.dialect == Postgres => (at, depth) = (at + 2, depth + 1),
                _ => at += 1,
            }
        }
        let comment = self.take(at);
        let is_run = comment.starts_with("/*!")
            || comment.starts_with("/*M!")
            || (comment.starts_with("/*+") && comment.to_ascii_lowercase().contains("set_var"));
        match is_run && self.dialect == MySql {
            true => Err(Refusal::Unparsable("a comment that the server runs")),
            false => Ok(()),
        }
    }

    /// Takes the quotes too. A quote inside is doubled.
    fn take_quoted(&mut self, quote: u8, takes_escapes: bool) -> Result<&'s str, Refusal> {
        let (bytes, mut at) = (self.rest.as_bytes(), 1);
        loop {
            match bytes.get(at..).unwrap_or_default() {
                [] => return Err(UNTERMINATED),
                [b'\\', next, ..] if takes_escapes => {
                    self.has_escaped_quote |= *next == quote;
                    at += 2;
                }
                [one, two, ..] if [*one, *two] == [quote; 2] => at += 2,
                [one, ..] if *one == quote => return Ok(self.take(at + 1)),
                _ => at += 1,
            }
        }
    }

    fn string(&mut self, takes_escapes: bool) -> Result<Constant<'s>, Refusal> {
        let quoted = self.take_quoted(b'\'', takes_escapes)?;
        Ok(match &quoted[1..quoted.len() - 1] {
            // What it stands for depends on the session.
            text if text.contains('\\') => Constant::Unknown,
            text if text.contains('\'') => Constant::Text(text.replace("''", "'").into()),
            text => Constant::Text(text.into()),
        })
    }

    fn quoted(&mut self, quote: u8) -> Result<Token<'s>, Refusal> {
        let quoted = self.take_quoted(quote, false)?;
        match self.dialect == MySql && quote == b'"' && quoted.contains('\\') {
            true => Err(Refusal::Unparsable("a backslash in double quotes")),
            false => Ok(Token::Quoted(quoted)),
        }
    }

    fn dollar_string(&mut self) -> Result<Token<'s>, Refusal> {
        let name = self.rest.bytes().skip(1).take_while(|byte| is_in_word(*byte) && *byte != b'$');
        let tag = self.take(name.count() + 2);
        let length = self.rest.find(tag).filter(|_| tag.ends_with('$')).ok_or(UNTERMINATED)?;
        let text = self.take(length);
        self.take(tag.len());
        Ok(Token::Constant(Constant::Text(text.into())))
    }

    fn number(&mut self) -> Result<Token<'s>, Refusal> {
        let bytes = self.rest.as_bytes();
        let goes_on = |pair: &&[u8]| match pair {
            [b'e' | b'E', b'+' | b'-'] => !bytes.starts_with(b"0x"),
            [_, byte] => is_in_word(*byte) || *byte == b'.',
            _ => false,
        };
        let text = self.take(1 + bytes.windows(2).take_while(goes_on).count());
        let is_hex = |digits: &str| digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        match text.strip_prefix("0x") {
            Some(digits) if is_hex(digits) => Ok(Token::Constant(Constant::Unknown)),
            _ if text.parse::<f64>().is_ok() => Ok(Token::Constant(Constant::Number(text.into()))),
            _ => Err(Refusal::Unparsable("a name that starts with a digit")),
        }
    }

    fn operator(&mut self) -> Result<&'s str, Refusal> {
        let length = match self.dialect {
            MySql => match MYSQL_OPERATORS.iter().find(|it| self.rest.starts_with(**it)) {
                Some(operator) => operator.len(),
                None => self.rest.starts_with(|c| "+-*/<>=~!%^&|".contains(c)).into(),
            },
            Postgres => self.postgres_operator().len(),
        };
        match self.take(length) {
            // The parser would take `==` for `=`.
            "" | "==" => Err(Refusal::Unparsable("an unknown symbol")),
            operator => Ok(operator),
        }
    }

    /// The longest run of symbols before a comment. It ends in a sign only if it has a symbol that
    /// standard SQL lacks, so that `=-1` is two tokens.
    fn postgres_operator(&self) -> &'s str {
        let is_symbol =
            |byte: &u8| b"+-*/<>=~!@#%^&|`".contains(byte) || (*byte == b'?' && !self.takes_marks);
        let length = self.rest.bytes().take(63).take_while(is_symbol).count();
        let run = &self.rest[..length];
        let run = &run[..["--", "/*"].iter().filter_map(|it| run.find(it)).min().unwrap_or(length)];
        match run.trim_end_matches(['+', '-']) {
            _ if run.contains(|c| "~!@#%^&|`?".contains(c)) => run,
            "" => &run[..run.len().min(1)],
            trimmed => trimmed,
        }
    }
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}
