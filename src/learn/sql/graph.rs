//! A statement's occurrences, and the equalities that narrow them.
//!
//! Each equality is directed, and makes one claim about every state of the database: the result
//! stays the same if the target's table loses each row whose column equals none of the source's
//! values. Such claims can be applied one after another, so constants pass along chains of them.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use super::{
    plan::{Link, Plan, Planned, Term, Tie, Wide},
    refusal::Refusal,
};
use crate::{
    feed::catalog::{Column, Relation},
    policy::invalidation::row_pattern::RowPattern,
};

/// Limit: Tables in a query, with its views expanded. The statement is refused (`too_large`).
const MAX_OCCURRENCES: usize = 256;
/// Limit: Equalities in a query. Further ones narrow nothing.
const MAX_EQUALITIES: usize = 512;
/// Limit: Equalities with constants for one table, and as many with other tables. Further ones
/// narrow nothing.
const MAX_SOURCES: usize = 16;

/// A column of an occurrence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cell {
    pub occurrence: usize,
    pub column: usize,
}

/// The cell that a field's values come from, apart from NULL.
#[derive(Clone, Copy, Debug)]
pub(super) struct Origin {
    pub cell: Cell,
    /// False past a LIMIT, a window or an aggregate, where rows that a condition drops still count.
    pub is_filterable: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Equality {
    pub target: Origin,
    pub source: Values,
}

#[derive(Clone, Debug)]
pub(super) enum Values {
    Of(Cell),
    Constants(Arc<[Term]>),
}

struct Occurrence<'c> {
    /// The table whose positions its cells have, then the others that its name covers.
    tables: Vec<&'c Relation>,
    reads: BTreeSet<usize>,
    /// Every row and column matters.
    is_whole: bool,
    /// Why it is wide, if it gets no key.
    wide: Wide,
}

#[derive(Default)]
pub(super) struct Graph<'c> {
    occurrences: Vec<Occurrence<'c>>,
    equalities: Vec<(Cell, Values)>,
    /// The parser grouped a condition otherwise than the server does.
    pub is_misparsed: bool,
}

impl Equality {
    pub(super) fn both_ways(one: Origin, other: Origin) -> [Self; 2] {
        [(one, other), (other, one)]
            .map(|(target, source)| Self { target, source: Values::Of(source.cell) })
    }
}

impl<'c> Graph<'c> {
    /// Occurrences are numbered as they are added, so those of a part of FROM form a range.
    pub(super) fn next_occurrence(&self) -> usize {
        self.occurrences.len()
    }

    /// Each table must have the first one's columns.
    pub(super) fn add(&mut self, tables: Vec<&'c Relation>) -> Result<usize, Refusal> {
        let known: usize = self.occurrences.iter().map(|it| it.tables.len()).sum();
        if known + tables.len() > MAX_OCCURRENCES {
            return Err(Refusal::TooLarge("tables"));
        }
        let (reads, wide) = (BTreeSet::new(), Wide::NoCondition);
        self.occurrences.push(Occurrence { tables, reads, is_whole: false, wide });
        Ok(self.occurrences.len() - 1)
    }

    pub(super) fn column(&self, cell: Cell) -> &'c Column {
        &self.occurrences[cell.occurrence].tables[0].columns[cell.column]
    }

    pub(super) fn read(&mut self, origins: impl IntoIterator<Item = Origin>) {
        for Origin { cell, .. } in origins {
            self.occurrences[cell.occurrence].reads.insert(cell.column);
        }
    }

    pub(super) fn read_whole(&mut self, occurrence: usize, wide: Wide) {
        self.occurrences[occurrence].is_whole = true;
        self.occurrences[occurrence].wide = wide;
    }

    /// Whether the database compares the two as it compares each with a constant.
    pub(super) fn compares_alike(&self, one: Cell, other: Cell) -> bool {
        let [one, other] = [one, other].map(|cell| self.column(cell));
        one.key.is_some() && (one.key, &one.comparison) == (other.key, &other.comparison)
    }

    /// Takes equalities that each row of a join of these occurrences has to meet. Returns those that
    /// narrow none of them.
    pub(super) fn narrow(
        &mut self,
        equalities: Vec<Equality>,
        occurrences: &Range<usize>,
    ) -> Vec<Equality> {
        let (own, others): (Vec<_>, _) =
            equalities.into_iter().partition(|Equality { target, .. }| {
                target.is_filterable && occurrences.contains(&target.cell.occurrence)
            });
        for Equality { target: Origin { cell, .. }, source } in own {
            let is_usable = match source {
                Values::Of(source) => self.compares_alike(cell, source),
                Values::Constants(_) => self.column(cell).key.is_some(),
            };
            let occurrence = &mut self.occurrences[cell.occurrence];
            match is_usable {
                true if self.equalities.len() < MAX_EQUALITIES => {
                    self.equalities.push((cell, source))
                }
                false if !occurrence.is_whole => occurrence.wide = Wide::Type,
                _ => {}
            }
        }
        others
    }

    pub(super) fn into_plan(mut self) -> Plan {
        let is_narrowed =
            |cell: &Cell| !self.is_misparsed && !self.occurrences[cell.occurrence].is_whole;
        self.equalities.retain(|(target, _)| is_narrowed(target));
        // An occurrence becomes one in the plan for each of its tables.
        let starts = self.occurrences.iter().scan(0, |next, occurrence| {
            Some(std::mem::replace(next, *next + occurrence.tables.len()))
        });
        let starts: Vec<_> = starts.collect();
        let mut planned = Vec::new();
        for (index, occurrence) in self.occurrences.iter().enumerate() {
            let (constants, links) = self.sources(index, &starts);
            planned.extend(
                occurrence.tables.iter().map(|table| occurrence.plan(table, &constants, &links)),
            );
        }
        Plan { occurrences: planned }
    }

    /// What each of an occurrence's columns is tied to, directly or through other columns.
    fn sources(&self, occurrence: usize, starts: &[usize]) -> (Vec<Tie>, Vec<Link>) {
        let targets = self.equalities.iter().map(|(target, _)| *target);
        let targets: BTreeSet<_> = targets.filter(|it| it.occurrence == occurrence).collect();
        let (mut constants, mut links) = (Vec::new(), Vec::new());
        for target in targets {
            let (mut seen, mut unvisited) = (BTreeSet::from([target]), vec![target]);
            while let Some(cell) = unvisited.pop().filter(|_| seen.len() <= 4 * MAX_SOURCES) {
                for (_, source) in self.equalities.iter().filter(|(it, _)| *it == cell) {
                    match source {
                        Values::Constants(terms) => constants.push((target.column, terms.clone())),
                        Values::Of(source) if seen.insert(*source) => unvisited.push(*source),
                        Values::Of(_) => {}
                    }
                }
            }
            // A look-up asks one table.
            let is_single = |it: &Cell| self.occurrences[it.occurrence].tables.len() == 1;
            let sources =
                seen.into_iter().filter(|it| it.occurrence != occurrence && is_single(it));
            links.extend(sources.map(|source| Link {
                column: target.column,
                source: Cell { occurrence: starts[source.occurrence], ..source },
            }));
        }
        constants.truncate(MAX_SOURCES);
        links.truncate(MAX_SOURCES);
        (constants, links)
    }
}

impl Occurrence<'_> {
    fn plan(&self, table: &Relation, constants: &[Tie], links: &[Link]) -> Planned {
        let columns = &self.tables[0].columns;
        let position = |column: usize| table.position(&columns[column].name);
        // What a generated column is made from isn't known.
        let reads_all = self.is_whole || self.reads.iter().any(|it| columns[*it].is_generated);
        let constants =
            constants.iter().filter_map(|(it, terms)| Some((position(*it)?, terms.clone())));
        let links =
            links.iter().filter_map(|it| Some(Link { column: position(it.column)?, ..*it }));
        Planned {
            unkeyed: match reads_all {
                true => RowPattern::whole(table.id),
                false => {
                    RowPattern::new(table.id, [], self.reads.iter().filter_map(|it| position(*it)))
                }
            },
            constants: constants.collect(),
            links: links.collect(),
            wide: self.wide,
        }
    }
}
