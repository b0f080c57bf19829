vcl 4.1;

backend origin {
    .host = "@origin@";
    .max_connections = @origin_limit@;
}

sub vcl_recv {
    if (req.url ~ "^/pass/") {
        return (pass);
    }
}
