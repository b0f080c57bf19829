//! From a statement to the rows and columns that its result depends on. There is no I/O here.
//!
//! The `lexer` splits the text, and `session` picks out what reads no table. A query's `shape` is
//! its text without the values. The `walker` goes through each new shape's syntax once, resolves
//! names in their `scope`, and fills a `graph` of occurrences and equalities, which becomes a `plan`.
//! A plan and one statement's values give its `reads`.

mod constant;
mod functions;
mod graph;
mod key;
mod lexer;
mod mentions;
mod plan;
mod reads;
mod refusal;
mod scope;
mod session;
mod shape;
mod syntax;
mod tables;
mod terms;
#[cfg(test)]
mod tests;
mod walker;

use std::sync::Arc;

use moka::sync::Cache;
use serde_json::Value;

use self::{lexer::Token, plan::Plan, shape::Shape, walker::Walker};
pub use self::{
    plan::Wide,
    reads::{Dependencies, Reads},
    refusal::Refusal,
};
use crate::feed::catalog::Catalog;

/// Limit: Size of a statement. It is refused (`too_large`).
const MAX_TEXT_BYTES: usize = 256 << 10;
/// Limit: Queries in one statement, with semicolons between them. It is refused (`too_large`).
const MAX_QUERIES: usize = 8;
/// Limit: Memory for analysed statements. The least used are dropped.
const CACHE_BYTES: u64 = 8 << 20;
/// `1 + 1 + …` is a tree as deep as it is long, and dropping it recurses. So each analysis runs on
/// a stack of its own, of which only the used part takes memory.
const STACK_BYTES: usize = 16 << 20;

/// Belongs to one catalog. When that changes, make a new one.
pub struct Analyzer {
    catalog: Arc<Catalog>,
    /// By the text of the shape.
    plans: Cache<String, Arc<Result<Plan, Refusal>>>,
}

impl Analyzer {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        let plans = Cache::builder().max_capacity(CACHE_BYTES).weigher(
            |text: &String, plan: &Arc<Result<Plan, Refusal>>| {
                let bytes = 512 + text.len() + plan.as_ref().as_ref().map_or(0, Plan::bytes);
                bytes.try_into().unwrap_or(u32::MAX)
            },
        );
        Self { catalog, plans: plans.build() }
    }

    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.catalog
    }

    /// Placeholders are `$1` or `?`. A parameter that is an object stands for an unknown value.
    pub fn bind(&self, sql: &str, params: &[Value]) -> Result<Reads, Refusal> {
        if sql.len() > MAX_TEXT_BYTES {
            return Err(Refusal::TooLarge("bytes"));
        }
        let (mut reads, mut queries) = (Reads::new(self.catalog.clone()), 0);
        let tokens = lexer::tokens(sql, params, self.catalog.dialect)?;
        for statement in tokens.split(|token| matches!(token, Token::Symbol(";"))) {
            if session::is_harmless(statement, &self.catalog)? {
                continue;
            }
            queries += 1;
            if queries > MAX_QUERIES {
                return Err(Refusal::TooLarge("queries"));
            }
            let shape = Shape::of(statement, self.catalog.dialect)?;
            let plan = self.plans.get_with_by_ref(&shape.text, || {
                Arc::new(stacker::grow(STACK_BYTES, || Walker::plan(&self.catalog, &shape)))
            });
            reads.add(plan.as_ref().as_ref().map_err(Refusal::clone)?, &shape);
        }
        Ok(reads)
    }
}
