//! Checks every index of routes and shapes against a scan of them all.

use fastrand::Rng;
use http::Method;

use super::{
    create::{CreateShape, Creation},
    scope::{self, FleetShapes, Paths},
    shapes::Shapes,
    tag::Lineage,
};
use crate::{
    message::path,
    policy::{
        FilterKey, Limit, LimitBy, Pattern, Route, Routes, Tag,
        route::{Exists, health, pattern},
    },
};

const TEMPLATE_PIECES: [&str; 10] =
    ["a", "b", "B", "a.b", "c.json", "*", "{p$}", "{p$}", "v{p$}", "{p$}.json"];
const PATH_PIECES: [&str; 16] = [
    "a", "a", "b", "b", "B", "c", "a.b", "a.b.c", "c.json", "v7", "007", "*", "**", "a%2Fb", ";x",
    "",
];

fn pick<T: Copy>(rng: &mut Rng, all: &[T]) -> T {
    all[rng.usize(..all.len())]
}

fn route(rng: &mut Rng) -> Route {
    let mut pieces: Vec<_> = (0..rng.usize(..4))
        .map(|place| pick(rng, &TEMPLATE_PIECES).replace('$', &place.to_string()))
        .collect();
    pieces.extend((rng.u8(..5) == 0).then(|| "{*rest}".to_owned()));
    let path = format!("/{}", pieces.join("/"));
    let pattern: Pattern = path.parse().unwrap();
    let exists = pattern.names().nth(rng.usize(..2)).map(|name| Exists {
        filter: path.clone(),
        key: FilterKey(rng.u64(..3)),
        id: format!("{{{name}}}").parse().unwrap(),
    });
    Route {
        cache: rng.u8(..4) > 0,
        limit: rng.bool().then(|| Limit { count: 1, window: <_>::default(), by: LimitBy::Route }),
        creates: (rng.u8(..6) == 0).then(|| FilterKey(rng.u64(..3))),
        exists,
        path,
        pattern,
        ..Route::default()
    }
}

/// Leaves out each route that conflicts with an earlier one.
fn routes(rng: &mut Rng) -> Routes {
    let mut list: Vec<_> = (0..rng.usize(1..30)).map(|_| route(rng)).collect();
    loop {
        match Routes::new(list.clone()) {
            Ok(routes) => return routes,
            Err((index, _)) => drop(list.remove(index)),
        }
    }
}

/// Runs `check` on 40 paths for each of 200 sets of routes.
fn for_seeded_cases(check: impl Fn(&Routes, &str, &str)) {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let routes = routes(rng);
        for _ in 0..40 {
            let pieces: Vec<_> = (0..rng.usize(..5)).map(|_| pick(rng, &PATH_PIECES)).collect();
            let path = format!("/{}", pieces.join("/"));
            check(&routes, &path, &format!("seed {seed}, {path}"));
        }
    }
}

#[test]
fn readings_and_limits() {
    for_seeded_cases(|routes, path, case| {
        let (all, normal, loose) = (routes.all(), path::normal(path), path::loose(path));
        let own = routes.find(&normal, None).map(|(index, _)| index);
        let mut matching: Vec<_> = (0..all.len())
            .filter(|index| path::stems(&loose).any(|stem| all[*index].pattern.matches(stem)))
            .collect();
        matching.sort_by_key(|index| all[*index].pattern.rank());
        let lenient = matching.into_iter().take_while(|index| Some(*index) != own);
        let mut expected: Vec<_> = own.into_iter().chain(lenient).collect();

        let readings = routes.readings(path, None);
        let found = Vec::from_iter(readings.iter().map(|(route, _)| &route.path));
        assert_eq!(found, Vec::from_iter(expected.iter().map(|it| &all[*it].path)), "{case}");

        let is_spared =
            |route: &Route| route.pattern.is_catch_all() && health::is_well_known(&normal);
        expected.retain(|index| all[*index].limit.is_some() && !is_spared(&all[*index]));
        assert_eq!(routes.limited(path, own, None), expected, "{case}");
    });
}

#[test]
fn creations() {
    for_seeded_cases(|routes, path, case| {
        let (readings, loose) = (routes.readings(path, None), path::loose(path));
        for method in [Method::POST, Method::PUT, Method::PATCH] {
            let found = Creation::all(routes, &readings, &method, path);
            let expected = Creation::among(routes.all().iter(), &readings, &method, &loose);
            assert_eq!(format!("{found:?}"), format!("{expected:?}"), "{method}, {case}");
        }
    });
}

#[test]
fn related_shapes_and_scopes() {
    for_seeded_cases(|routes, path, case| {
        let (list, loose, lineage) = (routes.shapes(true), path::loose(path), Lineage::of(path));
        let shapes = &Shapes::new(list.clone());
        let is_related = list.iter().any(|shape| pattern::is_related(shape, &loose));
        assert_eq!(shapes.any_related(&loose), is_related, "{case}");

        for (paths, is_below) in
            [(Paths::At(lineage.clone()), false), (Paths::Below(lineage.clone()), true)]
        {
            let holders = list.iter().filter(|shape| scope::can_hold(shape, &lineage, is_below));
            let expected = Vec::from_iter(holders.map(|it| Tag::shape(it)).chain([Tag::UNSHAPED]));
            assert_eq!(paths.scopes(FleetShapes { shapes, is_complete: true }), expected, "{case}");
        }
    });
}

#[test]
fn creates_of_other_configurations() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let (own, other) = (routes(rng), routes(rng));
        let known = own.shapes(false);
        for fleet in
            [known.clone(), other.shapes(false), [&known[..], &other.shapes(true)].concat()]
        {
            let fleet = Shapes::new(fleet);
            let found = fleet.creates_beyond(own.create_shapes()).map(|it| it.to_string());
            let is_foreign = |it: &&String| CreateShape::parse(it).is_some() && !known.contains(it);
            assert!(found.eq(fleet.all().iter().filter(is_foreign).cloned()), "seed {seed}");
        }
    }
}
