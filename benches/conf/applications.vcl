# The only setting that is right without knowing the application: entries are keyed by
# credential, and every write bans everything.
vcl 4.1;

backend origin {
    .host = "@origin@";
}

sub vcl_recv {
    if (req.method == "BAN") {
        ban("obj.status != 0");
        return (synth(200));
    }
    return (hash);
}

sub vcl_hash {
    hash_data("authorization " + req.http.Authorization);
    hash_data("cookie " + req.http.Cookie);
}

# As with Seawall's ttl, the application's no-cache and max-age are overruled.
sub vcl_backend_response {
    set beresp.ttl = 10m;
    set beresp.uncacheable = beresp.status >= 500 || beresp.http.Set-Cookie;
    return (deliver);
}
