use seawall::Config;

const ORIGIN: &str = "origin.url = 'http://127.0.0.1:3000'\n";
const REDIS: &str = "redis = { url = 'redis://127.0.0.1', namespace = 'test' }\n";

#[track_caller]
fn refuses(toml: &str, cause: &str) {
    let error = Config::from_toml(&[ORIGIN, toml].concat()).expect_err(toml).to_string();
    assert!(error.contains(cause) && error.contains(", line "), "{toml}\n{error}");
}

#[test]
fn a_senseless_layer_is_refused_with_its_line() {
    refuses("[counters.views]", "need [redis]");
    refuses("[sequences.orders]", "need [redis]");
    for (toml, cause) in [
        ("[sequences.'a{b}']", "a name has"),
        ("sequences.orders.segment = 0", "from 1 to 100000"),
        ("sequences.orders.segment = 100001", "from 1 to 100000"),
        ("[sets.'a{b}']", "a name has"),
        ("counters.views.flush = '/views'", "needs `load`"),
        ("counters.views.load = '/views'", "counters.views.load: write a path"),
        ("counters.views.load = '/views/{blog}'", "counters.views.load: write a path"),
        ("lists.feed.load = 'http://api.test/{id}'", "lists.feed.load: write a path"),
        ("sets.likes.flush = '/likes/{id}'", "sets.likes.flush: write a path"),
        ("sets.likes.flush_every = '1s'", "needs `flush`"),
        ("sets.likes = { flush = '/likes', flush_every = '0s' }", "at least"),
        ("lists.feed.idle = '1h'", "needs `load`"),
        ("lists.feed.keep = 0", "at least 1"),
        ("lists.feed.flush = '/feed'", "unknown key `flush`"),
    ] {
        refuses(&[REDIS, toml].concat(), cause);
    }
}

#[test]
fn a_senseless_page_is_refused_with_its_line() {
    let layers = "sets.likes.load = '/internal/{id}'\n[lists.feed]\n[[routes]]\npath = '/p/{id}'\n";
    for (toml, cause) in [
        ("compose.a = {}", "exactly one of"),
        ("compose.a = { get = '/a', count = 'likes' }", "exactly one of"),
        ("compose.a = { get = 'blogs' }", "write a path"),
        ("compose.a = { get = '/a/{page}' }", "{page} is not in this route's path"),
        ("compose.a = { get = '/internal/{id}' }", "only Seawall itself"),
        ("compose.a = { counter = 'likes', id = '{id}' }", "no [counters.likes]"),
        ("compose.a = { count = 'likes' }", "compose.a.id"),
        ("compose.a = { count = 'likes', id = '1', member = '2' }", "only with `set`"),
        ("compose.a = { list = 'feed', id = '1', limit = 0 }", "from 1 to 1000"),
        ("compose.a = { count = 'likes', id = '1', with = ['feed/2'] }", "only with `list`"),
        ("compose.a = { list = 'feed', id = '1', with = ['2'] }", "as NAME/ID"),
        ("compose.a = { list = 'feed', id = '1', with = ['likes/2'] }", "no [lists.likes]"),
        ("compose.a = { list = 'feed', id = '1', with = ['feed/{user}'] }", "needs [auth]"),
        ("compose.a = { set = 'likes', id = '{id}', member = '{user}' }", "needs [auth]"),
        ("compose.a = { get = '/a/{user}' }\nparams.user = {}", "comes only from [auth]"),
        ("compose.'a\"b' = { get = '/a' }", "a name has"),
        ("compose.a = { get = '/a' }\nttl = '1s'", "never fetched or stored"),
        ("compose.a = { get = '/p/7' }", "cycle: /p/{id} > /p/{id}"),
        (
            "compose.a = { get = '/q/{id}/' }\n[[routes]]\npath = '/q/{n}'\ncompose.b = { get = '/p/{n}?x' }",
            "cycle: /p/{id} > /q/{n} > /p/{id}",
        ),
    ] {
        refuses(&[REDIS, layers, toml].concat(), cause);
    }
    let nested =
        |level| format!("[[routes]]\npath = '/{level}'\ncompose.a.get = '/{}'\n", level + 1);
    assert!(
        Config::from_toml(&(ORIGIN.to_owned() + &(0..4).map(nested).collect::<String>())).is_ok()
    );
    refuses(&(0..5).map(nested).collect::<String>(), "more than 4 deep");
}
