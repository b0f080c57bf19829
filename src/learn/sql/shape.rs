//! A query with its values lifted out, so that one analysis serves for all values.

use std::{borrow::Cow, ops::Range};

use serde_json::Value;
use sqlparser::{
    ast::{self, Query, Statement},
    dialect::{MySqlDialect, PostgreSqlDialect},
    parser::{Parser, ParserError},
};

use super::{
    constant::Constant,
    lexer::Token,
    refusal::{Refusal, UNKNOWN_SYNTAX},
    session,
};
use crate::feed::catalog::Dialect;

/// Limit: Words and symbols in a statement, where a list of values counts as one. The statement is
/// refused (`too_large`).
const MAX_TOKENS: usize = 20_000;
/// A list that would go beyond this many counts as one unknown value.
const MAX_CONSTANTS: usize = 20_000;
/// Limit: Levels of parentheses, expressions or queries in a statement. The statement is refused
/// (`too_large`).
const MAX_NESTING: usize = 64;
/// The parser recurses, with no limit of its own, for each JOIN that lacks an ON.
///
/// Limit: Joins in a statement. The statement is refused (`too_large`).
const MAX_JOINS: usize = 128;

pub(super) struct Shape<'s> {
    /// SQL in which the value in slot 3 stands as `3` if it is a number, and otherwise as `'<3>'`.
    /// Those parse wherever the value would, which a placeholder doesn't.
    pub text: String,
    constants: Vec<Constant<'s>>,
    /// Each is one of the `constants`, or a list of them.
    slots: Vec<Range<usize>>,
}

impl<'s> Shape<'s> {
    pub(super) fn of(tokens: &[Token<'s>], dialect: Dialect) -> Result<Self, Refusal> {
        let text = String::with_capacity(tokens.len().min(MAX_TOKENS) * 10);
        let mut shape = Self { text, constants: Vec::new(), slots: Vec::new() };
        let (mut rest, mut depth, mut joins) = (tokens, 0_usize, 0);
        for _ in 0..=MAX_TOKENS {
            match rest.first() {
                None => return Ok(shape),
                Some(Token::Symbol("(" | "[")) if depth == MAX_NESTING => {
                    return Err(Refusal::TooLarge("levels"));
                }
                Some(Token::Symbol("(" | "[")) => depth += 1,
                Some(Token::Symbol(")" | "]")) => depth = depth.saturating_sub(1),
                Some(word) if word.is("join") || word.is("straight_join") => joins += 1,
                Some(_) => {}
            }
            if joins > MAX_JOINS {
                return Err(Refusal::TooLarge("joins"));
            }
            rest = &rest[shape.push(rest, dialect)?..];
            shape.text.push(' ');
        }
        Err(Refusal::TooLarge("words"))
    }

    /// Returns how many of the tokens it took.
    fn push(&mut self, tokens: &[Token<'s>], dialect: Dialect) -> Result<usize, Refusal> {
        let is_mysql = dialect == Dialect::MySql;
        if is_mysql && let Some((text, taken)) = reworded_mysql(tokens)? {
            self.text.push_str(&text);
            return Ok(taken);
        }
        match tokens {
            [word @ Token::Word(name), Token::Symbol(open @ ("(" | "[")), rest @ ..]
                if word.is(if *open == "(" { "in" } else { "array" })
                    && let Some((list, close)) = constant_list(rest) =>
            {
                self.text.extend([name, *open]);
                // mysql2 writes an array out as a list. To PostgreSQL's drivers it is one value.
                self.push_list(list, is_mysql);
                self.text.push_str(close);
                return Ok(list.len() + 3);
            }
            // psycopg2 writes a tuple out with its parentheses.
            [word, Token::Constant(Constant::Param(Value::Array(_))), ..] if word.is("in") => {
                self.text.push_str("IN(");
                self.push_list(&tokens[1..2], true);
                self.text.push(')');
                return Ok(2);
            }
            [Token::Constant(constant), ..] => self.push_constant(constant),
            [Token::Setting(name), ..] => {
                session::check_read(name)?;
                self.push_constant(&Constant::Unknown);
            }
            // The parser has its own idea of which other characters belong to a word.
            [Token::Word(word), ..] if !word.is_ascii() || word.contains('$') => match is_mysql {
                true => self.text.extend(["`", word, "`"]),
                false => self.text.extend(["\"", &word.to_ascii_lowercase(), "\""]),
            },
            [Token::Word(text) | Token::Quoted(text) | Token::Symbol(text), ..] => {
                self.text.push_str(text);
            }
            [] => {}
        }
        Ok(1)
    }

    fn push_constant(&mut self, constant: &Constant<'s>) {
        self.constants.push(constant.clone());
        self.push_slot(self.constants.len() - 1, matches!(constant, Constant::Number(_)));
    }

    fn push_list(&mut self, list: &[Token<'s>], flattens: bool) {
        let start = self.constants.len();
        for token in list {
            let room = (MAX_CONSTANTS + 1).saturating_sub(self.constants.len());
            match token {
                Token::Constant(Constant::Param(Value::Array(items))) if flattens => {
                    self.constants.extend(items.iter().take(room).map(Constant::Param));
                }
                Token::Constant(constant) => self.constants.push(constant.clone()),
                _ => {}
            }
            if self.constants.len() > MAX_CONSTANTS {
                self.constants.truncate(start);
                self.constants.push(Constant::Unknown);
                break;
            }
        }
        self.push_slot(start, false);
    }

    fn push_slot(&mut self, start: usize, is_number: bool) {
        let (open, close) = if is_number { ("", "") } else { ("'<", ">'") };
        self.text.extend([open, itoa::Buffer::new().format(self.slots.len()), close]);
        self.slots.push(start..self.constants.len());
    }

    /// The slot that a value of the parsed text stands for.
    pub(super) fn slot_of(value: &ast::Value) -> Option<usize> {
        match value {
            ast::Value::Number(slot, _) => slot.parse().ok(),
            // The parser joins strings that follow each other, and then this fails.
            ast::Value::SingleQuotedString(slot) => {
                slot.strip_prefix('<')?.strip_suffix('>')?.parse().ok()
            }
            _ => None,
        }
    }

    pub(super) fn slot(&self, slot: usize) -> &[Constant<'s>] {
        self.slots.get(slot).map_or(&[Constant::Unknown], |range| &self.constants[range.clone()])
    }

    pub(super) fn parse(&self, dialect: Dialect) -> Result<Box<Query>, Refusal> {
        let parser = Parser::new(match dialect {
            Dialect::Postgres => &PostgreSqlDialect {},
            Dialect::MySql => &MySqlDialect {},
        });
        let parser = parser.with_recursion_limit(MAX_NESTING).try_with_sql(&self.text);
        match parser.and_then(|mut parser| parser.parse_statements()).map(<[_; 1]>::try_from) {
            Ok(Ok([Statement::Query(query)])) => Ok(query),
            Err(ParserError::RecursionLimitExceeded) => Err(Refusal::TooLarge("levels")),
            _ => Err(UNKNOWN_SYNTAX),
        }
    }
}

/// Where the parser would refuse or misread MySQL: text that reads the same columns and narrows no
/// more, and how many of the tokens it stands for.
fn reworded_mysql(tokens: &[Token]) -> Result<Option<(Cow<'static, str>, usize)>, Refusal> {
    use Token::{Quoted, Symbol, Word};
    let (text, taken) = match tokens {
        // The parser binds these more tightly than AND, and MySQL less. Nothing under an OR
        // narrows, so that is also safe where `||` joins strings.
        [Symbol("||"), ..] => ("OR", 1),
        [word, ..] if word.is("xor") => ("OR", 1),
        [Symbol("&&"), ..] => ("AND", 1),
        [Symbol("!"), ..] => ("~", 1),
        // The parser's BINARY takes in all conditions that follow it.
        [word, Word(_) | Quoted(_) | Token::Constant(_), ..] if word.is("binary") => ("~", 1),
        [word, Word(_) | Quoted(_) | Token::Constant(_), ..] if word.is("mod") => ("%", 1),
        // The character set of a cast.
        [word, set, Word(_), Symbol(")"), ..] if word.is("character") && set.is("set") => ("", 3),
        [word, Word(set), Symbol(")"), ..] if word.is("charset") && set.starts_with("utf8") => {
            ("", 2)
        }
        [word, Token::Constant(Constant::Text(alias)), ..] if word.is("as") => {
            return Ok(Some((format!("AS `{}`", alias.replace('`', "``")).into(), 2)));
        }
        // One string; or under ANSI_QUOTES, a column and its alias.
        [Quoted(first), Quoted(_) | Token::Constant(_), ..] if first.starts_with('"') => {
            return Err(UNKNOWN_SYNTAX);
        }
        _ => return Ok(None),
    };
    Ok(Some((text.into(), taken)))
}

/// The constants and commas before a closing bracket, and that bracket.
fn constant_list<'t, 's>(tokens: &'t [Token<'s>]) -> Option<(&'t [Token<'s>], &'s str)> {
    let is_item = |pair: &&[Token]| matches!(pair, [Token::Constant(_), Token::Symbol(",")]);
    let last = 2 * tokens.chunks(2).take_while(is_item).count();
    match tokens.get(last..)? {
        [Token::Constant(_), Token::Symbol(close @ (")" | "]")), ..] => {
            Some((&tokens[..=last], close))
        }
        _ => None,
    }
}
