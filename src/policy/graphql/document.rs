//! The outline of a GraphQL document: its operations, their root fields and their variables.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use apollo_parser::cst::{self, CstNode, Definition};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest as _, Sha256};

use crate::policy::key::graphql::parse;

/// Each operation may spread every fragment, so the work is their number times the text's length.
///
/// Limit: Size of a GraphQL document times its number of operations. The route without
/// `graphql_fields` takes it.
const MAX_WORK: usize = 1 << 20;

/// The SHA-256 of a document's text, in lower-case hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct DocumentHash(String);

impl DocumentHash {
    const DIGITS: usize = 64;

    pub(crate) fn of(text: &str) -> Self {
        Self(format!("{:x}", Sha256::digest(text)))
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let is_hash = text.len() == Self::DIGITS && text.bytes().all(|it| it.is_ascii_hexdigit());
        is_hash.then(|| Self(text.to_ascii_lowercase()))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

/// It has no operations if the text can't be read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Document {
    operations: Vec<Operation>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Operation {
    name: Option<String>,
    pub is_query: bool,
    /// By their own names, not their aliases. `__typename` reads no data, and is left out.
    pub fields: BTreeSet<String>,
    /// Those that may fill a tag, each with its default or null.
    pub variables: BTreeMap<String, Value>,
}

type Fragments = HashMap<String, cst::SelectionSet>;

impl Document {
    /// A default may be a secret, so it is kept only if `is_in_a_tag` says so of its variable.
    pub(crate) fn of(text: &str, is_in_a_tag: impl Fn(&str) -> bool) -> Self {
        Self { operations: operations(text, &is_in_a_tag).unwrap_or_default() }
    }

    /// The operation that the origin will run, if just one fits.
    pub(super) fn operation(&self, name: Option<&str>) -> Option<&Operation> {
        let mut fitting =
            self.operations.iter().filter(|it| name.is_none() || it.name.as_deref() == name);
        fitting.next().filter(|_| fitting.next().is_none())
    }
}

fn operations(text: &str, is_in_a_tag: &dyn Fn(&str) -> bool) -> Option<Vec<Operation>> {
    let (mut definitions, mut fragments) = (Vec::new(), Fragments::new());
    for definition in parse(text)?.definitions() {
        match definition {
            Definition::OperationDefinition(it) if definitions.len() * text.len() < MAX_WORK => {
                definitions.push(it)
            }
            Definition::FragmentDefinition(it) => {
                let name = text_of(it.fragment_name()?.name())?;
                if fragments.insert(name, it.selection_set()?).is_some() {
                    return None;
                }
            }
            _ => return None,
        }
    }
    definitions.iter().map(|it| operation(it, &fragments, is_in_a_tag)).collect()
}

fn operation(
    definition: &cst::OperationDefinition,
    fragments: &Fragments,
    is_in_a_tag: &dyn Fn(&str) -> bool,
) -> Option<Operation> {
    let fields = root_fields(definition.selection_set()?, fragments)?;
    let in_all = fields.iter().map(variables_of).reduce(|all, more| &all & &more);
    let in_all = in_all.unwrap_or_default();
    let declared = definition.variable_definitions().into_iter();
    let variables = declared.flat_map(|list| list.variable_definitions()).filter_map(|it| {
        let name = text_of(it.variable()?.name()).filter(|name| in_all.contains(name))?;
        let default = is_in_a_tag(&name).then(|| default_of(&it)).flatten();
        Some((name, default.unwrap_or_default()))
    });
    Some(Operation {
        name: text_of(definition.name()),
        is_query: definition.operation_type().is_none_or(|kind| kind.query_token().is_some()),
        fields: fields.iter().filter_map(|field| text_of(field.name())).collect(),
        variables: variables.collect(),
    })
}

/// None if a fragment is missing.
fn root_fields(root: cst::SelectionSet, fragments: &Fragments) -> Option<Vec<cst::Field>> {
    let (mut sets, mut spread, mut fields) = (vec![root], HashSet::new(), Vec::new());
    while let Some(set) = sets.pop() {
        for selection in set.selections() {
            match selection {
                cst::Selection::Field(field) if text_of(field.name())? == "__typename" => {}
                cst::Selection::Field(field) => fields.push(field),
                cst::Selection::InlineFragment(it) => sets.push(it.selection_set()?),
                cst::Selection::FragmentSpread(it) => {
                    let name = text_of(it.fragment_name()?.name())?;
                    let set = fragments.get(&name)?;
                    sets.extend(spread.insert(name).then(|| set.clone()));
                }
            }
        }
    }
    Some(fields)
}

/// The variables that say what a field is about. `$id` doesn't in `post(id: 7, title: $id)`.
fn variables_of(field: &cst::Field) -> HashSet<String> {
    let (mut used, mut given_otherwise) = (HashSet::new(), HashSet::new());
    for node in field.syntax().descendants() {
        used.extend(cst::Variable::cast(node.clone()).and_then(|it| text_of(it.name())));
        let argument = cst::Argument::cast(node.clone()).map(|it| (it.name(), it.value()));
        let pair =
            argument.or_else(|| cst::ObjectField::cast(node).map(|it| (it.name(), it.value())));
        let Some((name, value)) = pair else { continue };
        let variable = match value {
            Some(cst::Value::Variable(variable)) => text_of(variable.name()),
            _ => None,
        };
        given_otherwise.extend(text_of(name).filter(|name| Some(name) != variable.as_ref()));
    }
    &used - &given_otherwise
}

/// None also for a default that is spelled otherwise in JSON, such as an enum's value.
fn default_of(variable: &cst::VariableDefinition) -> Option<Value> {
    let text = variable.default_value()?.value()?.source_string();
    serde_json::from_str(text.trim().trim_end_matches(',')).ok()
}

fn text_of(name: Option<cst::Name>) -> Option<String> {
    Some(name?.ident_token()?.text().to_owned())
}
