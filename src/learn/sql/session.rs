//! Statements that read no table: transactions, settings, and what drivers send on connecting.

use super::{
    constant::Constant,
    lexer::Token::{self, Symbol},
    refusal::{Name, Refusal},
};
use crate::feed::catalog::{Catalog, Dialect};

const UNKNOWN: Refusal = Refusal::Unparsable("a command that Seawall doesn't know");

const WRITES: &str = "insert update delete replace merge create alter drop truncate rename call \
    copy load grant revoke refresh notify";
const TRANSACTION_WORDS: &str = "transaction work isolation level read write only committed \
    repeatable serializable not deferrable with consistent snapshot and no chain as characteristics";

/// They change neither what a name means nor which values are equal. `*` stands for any rest.
const HARMLESS_SETTINGS: &str = "application_name auto_increment_* autocommit bytea_output \
    client_min_messages datestyle default_storage_engine default_transaction_read_only enable_* \
    extra_float_digits foreign_key_checks group_concat_max_len idle_* innodb_* interactive_timeout \
    intervalstyle jit lc_time_names lock_timeout lock_wait_timeout max_* net_* plan_cache_mode \
    sql_auto_is_null sql_big_selects statement_timeout synchronous_commit time_zone timezone \
    transaction_read_only wait_timeout work_mem";
/// Those too can be read. The others may tell of the server's data or of earlier statements.
const READABLE_SETTINGS: &str = "character_set_* client_encoding collation_* default_* ft_* \
    integer_datetimes lower_case_* search_path server_encoding server_version* sql_mode \
    standard_conforming_strings system_time_zone transaction transaction_isolation tx_* version*";
/// Parts of the names of the modes that change how MySQL reads quotes.
const QUOTING_MODES: [&str; 7] =
    ["ansi", "backslash", "db2", "maxdb", "mssql", "oracle", "postgresql"];

/// False for a query, which needs a closer look.
pub(super) fn is_harmless(tokens: &[Token], catalog: &Catalog) -> Result<bool, Refusal> {
    let [verb, rest @ ..] = tokens else { return Ok(true) };
    let is_mysql = catalog.dialect == Dialect::MySql;
    match rest {
        _ if verb.is("select") && !is_mysql && is_harmless_set_config(rest, catalog) => {}
        _ if verb.is_any("select with values") || *verb == Symbol("(") => return Ok(false),
        _ if verb.is_any(WRITES) => return Err(Refusal::Writes),
        _ if verb.is("lock") => return Err(Refusal::Locks),
        _ if verb.is("set") && is_mysql => mysql_assignments(rest).try_for_each(check_set)?,
        _ if verb.is("set") => check_set(rest)?,
        // Anything else with parentheses could hold a subquery or a call.
        _ if rest.contains(&Symbol("(")) => return Err(UNKNOWN),
        _ if verb.is_any("begin start commit end abort") => check_transaction(rest)?,
        _ if verb.is_any("rollback savepoint release deallocate discard reset") => {}
        [setting @ Token::Word(_), ..] if verb.is("show") && !is_mysql => {
            check_read(&name(setting))?
        }
        _ if verb.is("show") => {
            let mut words = rest.iter().skip_while(|word| word.is_any("full session global"));
            let known = "variables warnings collation columns fields tables";
            words.next().filter(|word| word.is_any(known)).ok_or(UNKNOWN)?;
        }
        [_] if is_mysql && verb.is_any("describe desc") => {}
        [Token::Constant(_)] if is_mysql && verb.is("do") => {}
        [database] if verb.is("use") && name(database) == catalog.definitions.database => {}
        _ => return Err(UNKNOWN),
    }
    Ok(true)
}

/// Whether a statement may read this setting.
pub(super) fn check_read(setting: &str) -> Result<(), Refusal> {
    let setting = setting.to_ascii_lowercase();
    let bare = ["session.", "local.", "global."].iter().find_map(|it| setting.strip_prefix(it));
    let bare = bare.unwrap_or(&setting);
    match is_listed(HARMLESS_SETTINGS, bare) || is_listed(READABLE_SETTINGS, bare) {
        true => Ok(()),
        false => Err(Refusal::Session(Name::of(bare))),
    }
}

/// A dirty read may see a row that is rolled back, and an imported snapshot is older than the fill.
fn check_transaction(words: &[Token]) -> Result<(), Refusal> {
    match words.iter().all(|word| word.is_any(TRANSACTION_WORDS) || *word == Symbol(",")) {
        true => Ok(()),
        false => Err(Refusal::Session(Name::of("transaction mode"))),
    }
}

fn mysql_assignments<'t, 's>(tokens: &'t [Token<'s>]) -> impl Iterator<Item = &'t [Token<'s>]> {
    let is_transaction = tokens.iter().take(2).any(|word| word.is("transaction"));
    let mut depth = 0_usize;
    tokens.split(move |token| {
        depth += usize::from(*token == Symbol("("));
        depth = depth.saturating_sub((*token == Symbol(")")).into());
        depth == 0 && *token == Symbol(",") && !is_transaction
    })
}

/// Takes what follows `SET`.
fn check_set(tokens: &[Token]) -> Result<(), Refusal> {
    let scopes = tokens.iter().take_while(|word| word.is_any("session local")).count();
    let [setting @ (Token::Word(_) | Token::Quoted(_) | Token::Setting(_)), value @ ..] =
        &tokens[scopes..]
    else {
        return Err(UNKNOWN);
    };
    let setting = name(setting).to_ascii_lowercase();
    let setting = setting.strip_prefix("session.").unwrap_or(&setting);
    let is_assigning =
        |token: &&Token| token.is_any("to set") || matches!(token, Symbol("=" | ":="));
    let value = &value[value.iter().take_while(is_assigning).count()..];
    let calls = value.windows(2).filter(|pair| pair[1] == Symbol("("));
    let is_plain = value.first().is_some_and(|first| !matches!(first, Symbol("(" | ".")))
        && calls.into_iter().all(|pair| pair[0].is_any("concat replace"))
        && !value.iter().any(|word| word.is("select"));
    match setting {
        "transaction" | "characteristics" => check_transaction(value),
        _ if is_plain && is_harmless_value(setting, value) => Ok(()),
        _ => Err(Refusal::Session(Name::of(setting))),
    }
}

fn is_harmless_value(setting: &str, value: &[Token]) -> bool {
    let first = value.first().map(name).unwrap_or_default().to_ascii_lowercase();
    match setting {
        "time" | "constraints" => true,
        // In another character set, the server may get other text than the report has.
        "names" | "character" | "charset" | "client_encoding" => {
            first.starts_with("utf") || first == "unicode"
        }
        "standard_conforming_strings" => first == "on",
        "sql_mode" => value.iter().all(|token| {
            let modes = name(token).to_ascii_lowercase();
            let is_read = !matches!(token, Token::Constant(it) if it.text().is_none());
            is_read && !QUOTING_MODES.iter().any(|mode| modes.contains(mode))
        }),
        _ => is_listed(HARMLESS_SETTINGS, setting),
    }
}

/// Django sets the time zone with `SELECT set_config('TimeZone', $1, false)`.
fn is_harmless_set_config(tokens: &[Token], catalog: &Catalog) -> bool {
    let call = match tokens {
        [schema, Symbol("."), call @ ..] if schema.is("pg_catalog") => call,
        call => call,
    };
    let [function, Symbol("("), setting, Symbol(","), value, Symbol(","), is_local, Symbol(")")] =
        call
    else {
        return false;
    };
    function.is("set_config")
        && !catalog.definitions.functions.contains_key("set_config")
        && matches!((setting, value), (Token::Constant(_), Token::Constant(_)))
        && (is_local.is_any("true false") || matches!(is_local, Token::Constant(_)))
        && is_harmless_value(&name(setting).to_ascii_lowercase(), std::slice::from_ref(value))
}

/// A word, or what is in quotes. Otherwise empty.
fn name(token: &Token) -> String {
    match token {
        Token::Word(name) | Token::Setting(name) => name,
        Token::Quoted(quoted) => &quoted[1..quoted.len() - 1],
        Token::Constant(constant) => Constant::text(constant).unwrap_or_default(),
        Symbol(_) => "",
    }
    .to_owned()
}

fn is_listed(list: &str, setting: &str) -> bool {
    list.split(' ')
        .any(|it| it.strip_suffix('*').map_or(it == setting, |it| setting.starts_with(it)))
}
