//! The export of spans, to a collector that decodes OTLP's protobuf.

use std::{collections::BTreeMap, io::Read};

use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::{KeyValue, any_value::Value},
    trace::v1::{ResourceSpans, Span, span::SpanKind, status::StatusCode},
};
use prost::Message;

use crate::support::*;

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const CLIENT_SPAN: &str = "b7ad6b7169203331";

struct Traced {
    sidecar: Sidecar,
    origin: Origin,
    collector: Origin,
}

impl Traced {
    /// "COLLECTOR" in a variable's value stands for the collector's address.
    async fn start_with(toml: &str, variables: &[(&str, &str)]) -> Self {
        let (origin, collector) = (Origin::start().await, Origin::start().await);
        collector.reply("*", Reply::status(200));
        let address = collector.addr().to_string();
        let values = Vec::from_iter(variables.iter().map(|it| it.1.replace("COLLECTOR", &address)));
        let variables = Vec::from_iter(variables.iter().zip(&values).map(|(it, to)| (it.0, &**to)));
        let base = format!("origin.url = '{}'", origin.url());
        Self { sidecar: Sidecar::spawned_with(&base, toml, &variables).await, origin, collector }
    }

    async fn start(toml: &str, variables: &[(&str, &str)]) -> Self {
        Self::start_with(toml, &[&[(ENDPOINT, "http://COLLECTOR")], variables].concat()).await
    }

    /// A client whose requests belong to the trace with this number.
    fn client(&self, trace: u8) -> Client {
        self.sidecar.with("traceparent", traceparent(trace))
    }

    fn received(&self) -> Vec<ResourceSpans> {
        let batches = self.collector.seen("*").into_iter().map(|seen| {
            assert_eq!(seen.header("content-type"), Some("application/x-protobuf"));
            let mut body = Vec::new();
            match seen.header("content-encoding") {
                Some("gzip") => flate2::read::GzDecoder::new(&*seen.body).read_to_end(&mut body),
                _ => (&*seen.body).read_to_end(&mut body),
            }
            .unwrap();
            ExportTraceServiceRequest::decode(&*body).unwrap()
        });
        batches.flat_map(|batch| batch.resource_spans).collect()
    }

    fn spans(&self) -> Spans {
        let scopes = self.received().into_iter().flat_map(|resource| resource.scope_spans);
        Spans(scopes.flat_map(|scope| scope.spans).collect())
    }

    /// Ends the sidecar, which flushes its queue.
    async fn drain(&self) -> Spans {
        self.sidecar.drain().await;
        self.spans()
    }

    fn log(&self) -> String {
        self.sidecar.process().logs()
    }
}

#[derive(Debug)]
struct Spans(Vec<Span>);

impl Spans {
    #[track_caller]
    fn one(&self, is_it: impl Fn(&Span) -> bool) -> &Span {
        let found = Vec::from_iter(self.0.iter().filter(|span| is_it(span)));
        assert_eq!(found.len(), 1, "{self:?}");
        found[0]
    }

    #[track_caller]
    fn request(&self, trace: u8) -> &Span {
        self.one(|span| span.trace_id == [trace; 16] && hex(&span.parent_span_id) == CLIENT_SPAN)
    }

    #[track_caller]
    fn child(&self, parent: &Span, name: &str) -> &Span {
        self.one(|span| {
            (&span.trace_id, &span.parent_span_id) == (&parent.trace_id, &parent.span_id)
                && span.name == name
        })
    }

    fn in_trace(&self, trace: u8) -> usize {
        self.0.iter().filter(|span| span.trace_id == [trace; 16]).count()
    }
}

fn traceparent(trace: u8) -> String {
    format!("00-{}-{CLIENT_SPAN}-01", hex(&[trace; 16]))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn as_json(attributes: &[KeyValue]) -> serde_json::Value {
    let pairs = attributes.iter().map(|it| match it.value.clone().unwrap().value.unwrap() {
        Value::StringValue(text) => (&it.key, json!(text)),
        Value::IntValue(number) => (&it.key, json!(number)),
        other => panic!("{other:?}"),
    });
    let map = BTreeMap::from_iter(pairs);
    assert_eq!(map.len(), attributes.len(), "a key is repeated: {attributes:?}");
    json!(map)
}

fn has_failed(span: &Span) -> bool {
    span.status.as_ref().is_some_and(|status| status.code() == StatusCode::Error)
}

#[tokio::test]
async fn a_request_is_a_child_of_the_clients_span_and_says_how_it_was_answered() {
    let traced = Traced::start(SHOPS, &[]).await;
    traced.client(1).get("/shops/1?page=2").header("tracestate", "a=1").await.outcome(Miss);
    // With traces off, the second of these would be answered ahead of hyper.
    for trace in [2, 3] {
        let mut wire = traced.sidecar.wire().await;
        let head = format!("host: api.test\r\ntraceparent: {}", traceparent(trace));
        wire.send(format!("GET /shops/2 HTTP/1.1\r\n{head}\r\n\r\n")).await;
        wire.read_head().await;
    }
    traced.client(4).put("/shops/1", "new").await.status(200);
    traced.origin.stop().await;
    traced.client(5).get("/shops/5").await.status(502);
    let spans = traced.drain().await;

    let miss = spans.request(1);
    assert_eq!((&*miss.name, miss.kind()), ("GET /shops/{id}", SpanKind::Server));
    assert_eq!((&*miss.trace_state, has_failed(miss)), ("a=1", false));
    let expected = json!({
        "http.request.method": "GET", "http.route": "/shops/{id}", "http.response.status_code": 200,
        "url.path": "/shops/1", "url.query": "page=2",
        "seawall.outcome": "miss", "seawall.cause": "cold",
    });
    assert_eq!(as_json(&miss.attributes), expected);
    let call = spans.child(spans.child(miss, "fill"), "origin");
    assert_eq!(call.kind(), SpanKind::Client);
    let expected = json!({ "http.request.method": "GET", "http.response.status_code": 200 });
    assert_eq!(as_json(&call.attributes), expected);
    assert!(miss.start_time_unix_nano <= call.start_time_unix_nano);
    assert!(call.end_time_unix_nano <= miss.end_time_unix_nano);

    assert_eq!(as_json(&spans.request(3).attributes)["seawall.outcome"], "l1_hit");
    assert_eq!(spans.in_trace(3), 1);

    let write = spans.request(4);
    assert_eq!(as_json(&write.attributes)["seawall.reason"], "write");
    spans.child(write, "origin");
    spans.child(write, "publish");

    let failed = spans.request(5);
    let call = spans.child(spans.child(failed, "fill"), "origin");
    assert!(has_failed(failed) && has_failed(call));
    assert_eq!(as_json(&failed.attributes)["seawall.reason"], "origin_down");
    assert_eq!(as_json(&call.attributes)["error.type"], "unreachable");

    let seen = traced.origin.seen("*");
    let parents = Vec::from_iter(seen.iter().filter_map(|seen| seen.header("traceparent")));
    assert_eq!(parents, [1, 2, 4].map(traceparent), "the origin gets what the client sent");
    assert!(!traced.log().contains("DEBUG"), "{}", traced.log());
}

#[tokio::test]
async fn a_request_whose_client_hangs_up_says_so() {
    let traced = Traced::start(SHOPS, &[]).await;
    let slow = traced.origin.hold("/shops/1");
    let reader = traced.client(1).spawn_get("/shops/1");
    slow.reached().await;
    reader.hang_up();
    traced.sidecar.metric_reaches(r#"seawall_reasons_total{reason="client_gone"}"#, 1.0).await;
    slow.release();
    traced.sidecar.get("/shops/1").await.status(200);
    let attributes = as_json(&traced.drain().await.request(1).attributes);
    assert_eq!(attributes["seawall.reason"], "client_gone");
    assert!(attributes.get("http.response.status_code").is_none());
}

#[tokio::test]
async fn a_refresh_and_a_check_have_traces_of_their_own_with_a_link_to_the_request() {
    let routes = "routes = [
        { path = '/refresh', ttl = '50ms', stale = '1m' },
        { path = '/verify', ttl = '1m', verify = '100%' },
    ]";
    let traced = Traced::start(routes, &[("OTEL_BSP_SCHEDULE_DELAY", "20")]).await;
    for (trace, name) in [(1, "refresh"), (2, "verify")] {
        let path = format!("/{name}");
        traced.origin.reply(&path, "{}");
        traced.sidecar.get(&path).await.outcome(Miss);
        tokio::time::sleep(millis(100)).await;
        traced.client(trace).get(&path).header("tracestate", "a=1").await.status(200);
        eventually("both spans are exported", async || {
            let spans = traced.spans();
            spans.in_trace(trace) > 0 && spans.0.iter().any(|span| span.name == name)
        })
        .await;

        let spans = traced.spans();
        let (request, own) = (spans.request(trace), spans.one(|span| span.name == name));
        assert!(own.parent_span_id.is_empty() && spans.in_trace(trace) == 1);
        let links = Vec::from_iter(own.links.iter().map(|link| (&link.trace_id, &link.span_id)));
        assert_eq!(links, [(&request.trace_id, &request.span_id)]);
        let (call, seen) = (spans.child(own, "origin"), traced.origin.last(&path));
        let parent = format!("00-{}-{}-01", hex(&call.trace_id), hex(&call.span_id));
        assert_eq!((seen.header("traceparent"), seen.header("tracestate")), (Some(&*parent), None));
    }
}

#[tokio::test]
async fn no_span_holds_a_credential_or_an_unbounded_value() {
    let toml = format!("log.level = 'debug'\ndefaults.credentials = 'per-user'\n{SHOPS}");
    let traced = Traced::start(&toml, &[]).await;
    traced.origin.reply("/shops/*", Reply::ok("hunter2").header("set-cookie", "a=hunter2"));
    let user = traced.client(1).with("authorization", "Bearer hunter2").with("cookie", "s=hunter2");
    let url = "/shops/1;jsessionid=hunter2?access_token=hunter2&code=hunter2";
    all([user.get(url), user.post(url, "password=hunter2")]).await;
    let long = "X".repeat(5000);
    let state = Vec::from_iter((0..30).map(|key| format!("k{key}={}", &long[..200]))).join(",");
    traced.client(2).request(&long, &format!("/shops/{long}")).header("tracestate", state).await;
    traced.sidecar.get("/shops/3").header("traceparent", "00-hunter2-zz-01").await.status(200);

    let spans = traced.drain().await;
    let all = format!("{:?}", traced.received());
    assert!(all.contains("access_token=***") && !all.contains("hunter2"), "{all}");
    assert_eq!(spans.request(2).name, "HTTP /shops/{id}");
    assert!(spans.0.iter().all(|span| span.encoded_len() < 1500 && span.events.is_empty()));
    let root = spans.one(|span| as_json(&span.attributes)["url.path"] == "/shops/3");
    assert!(root.parent_span_id.is_empty());
    assert!(traced.log().contains("DEBUG request{"), "{}", traced.log());
}

#[tokio::test]
async fn the_variables_choose_the_url_the_headers_and_the_resource() {
    const NAME: &str = "OTEL_SERVICE_NAME";
    const LISTED: (&str, &str) = ("OTEL_RESOURCE_ATTRIBUTES", "service.name=listed,zone=b");
    let cases: [(&[_], _, _); 3] = [
        (&[(ENDPOINT, "http://COLLECTOR/otlp/"), (NAME, "")], "/otlp/v1/traces", "seawall"),
        (
            &[("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://COLLECTOR/in?a=1"), LISTED],
            "/in?a=1",
            "listed",
        ),
        (
            &[("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"), (NAME, "shop"), LISTED],
            "/v1/traces",
            "shop",
        ),
    ];
    for (variables, target, service) in cases {
        let headers = ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Basic%20hunter2,x-team=a");
        let traced = Traced::start(SHOPS, &[variables, &[headers]].concat()).await;
        traced.client(1).get("/shops/1").await;
        traced.drain().await.request(1);
        let seen = traced.collector.last("*");
        assert_eq!((&*seen.target, seen.header("authorization")), (target, Some("Basic hunter2")));
        let resource = as_json(&traced.received()[0].resource.as_ref().unwrap().attributes);
        assert_eq!(resource["service.name"], service);
        assert_eq!(resource["zone"] == "b", variables.contains(&LISTED));
        assert!(!traced.log().contains("hunter2"));
    }
}

#[tokio::test]
async fn the_sampler_follows_the_client_unless_it_is_told_otherwise() {
    for (sampler, ratio, expected) in [
        ("", "", [true, false, true]),
        ("always_on", "", [true, true, true]),
        ("parentbased_traceidratio", "0", [true, false, false]),
        ("traceidratio", "0", [false, false, false]),
    ] {
        let variables = [("OTEL_TRACES_SAMPLER", sampler), ("OTEL_TRACES_SAMPLER_ARG", ratio)];
        let traced = Traced::start(SHOPS, &variables).await;
        traced.client(1).get("/shops/sampled").await;
        let unsampled = format!("{}00", traceparent(2).strip_suffix("01").unwrap());
        traced.sidecar.get("/shops/unsampled").header("traceparent", unsampled).await;
        traced.sidecar.get("/shops/root").await;
        let spans = format!("{:?}", traced.drain().await);
        let exported = ["/sampled", "/unsampled", "/root"].map(|path| spans.contains(path));
        assert_eq!(exported, expected, "{sampler}");
    }
}

#[tokio::test]
async fn traces_are_off_unless_asked_for_and_an_unusable_setting_says_why() {
    for (variable, complaint) in [
        ((ENDPOINT, ""), None),
        (("OTEL_SDK_DISABLED", "TRUE"), None),
        (("OTEL_TRACES_EXPORTER", "none"), None),
        (("OTEL_TRACES_EXPORTER", "zipkin"), Some("has only otlp")),
        (("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"), Some("only http/protobuf")),
        (("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/json"), Some("only http/protobuf")),
        (("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "a.pem"), Some("can't show")),
        (("OTEL_EXPORTER_OTLP_TIMEOUT", "5s"), Some("in milliseconds")),
        (("OTEL_TRACES_SAMPLER", "xray"), Some("has only always_on")),
        ((ENDPOINT, "COLLECTOR"), Some("like http://")),
        ((ENDPOINT, "http://ann:hunter2@COLLECTOR"), Some("user or password")),
    ] {
        let traced = Traced::start(SHOPS, &[variable]).await;
        traced.client(1).get("/shops/1").await.status(200);
        assert!(traced.drain().await.0.is_empty(), "{variable:?}");
        let log = traced.log();
        assert_eq!(log.contains("traces"), complaint.is_some(), "{log}");
        assert!(complaint.is_none_or(|it| log.contains(it) && log.contains(variable.0)), "{log}");
        assert!(!log.contains("hunter2"), "{log}");
    }
}

#[tokio::test]
async fn a_collector_behind_tls_is_trusted_through_the_named_authority() {
    let (certificates, (sender, mut batches)) =
        (Certificates::issue_for("localhost"), tokio::sync::mpsc::unbounded_channel());
    let collector = peers::Service::start_with(Some(certificates.acceptor(&[])), move |request| {
        sender.send(hyper::Request::uri(&request).to_string()).unwrap();
        async { hyper::Response::new(seawall::internals::Body::empty()) }
    })
    .await;
    let (url, ca) =
        (format!("https://localhost:{}", collector.addr.port()), certificates.path("ca"));
    for (ca, is_trusted) in [("", false), (&*ca, true)] {
        let variables = [(ENDPOINT, &*url), ("OTEL_EXPORTER_OTLP_CERTIFICATE", ca)];
        let traced = Traced::start_with(SHOPS, &variables).await;
        traced.client(1).get("/shops/1").await;
        traced.drain().await;
        assert_eq!(batches.try_recv().ok().as_deref(), is_trusted.then_some("/v1/traces"));
        assert_eq!(traced.log().contains("invalid peer certificate"), !is_trusted);
    }
}

#[tokio::test]
async fn a_stalled_collector_holds_up_no_request_and_the_queue_drops_what_it_cant_hold() {
    const REQUESTS: usize = 4000;
    // The default queue, and the batch that is under way.
    const HELD: usize = 2048 + 512;
    // With no time-out, a request that waited for the export would never be answered.
    let traced = Traced::start(SHOPS, &[("OTEL_EXPORTER_OTLP_TIMEOUT", "0")]).await;
    traced.sidecar.get("/shops/1").await.outcome(Miss);
    let stalled = traced.collector.hold("*");
    for _ in 0..REQUESTS / 8 {
        assert_eq!(count(&all((0..8).map(|_| traced.sidecar.get("/shops/1"))).await, L1Hit), 8);
    }
    stalled.reached().await;
    stalled.reply(Reply::status(200));
    eventually("the queue is sent", async || traced.spans().0.len() > 2048).await;
    assert!(traced.drain().await.0.len() <= HELD);
}

#[tokio::test]
async fn a_dead_or_silent_collector_is_logged_once_and_lets_the_sidecar_exit() {
    let traced = Traced::start(SHOPS, &[("OTEL_BSP_SCHEDULE_DELAY", "20")]).await;
    traced.collector.stop().await;
    traced.sidecar.get("/shops/1").await.outcome(Miss);
    traced.sidecar.process().logged("Connection refused").await;
    traced.sidecar.get("/shops/1").await.outcome(L1Hit);
    traced.drain().await;
    assert_eq!(traced.log().matches("isn't taking spans").count(), 1, "{}", traced.log());

    let traced = Traced::start(SHOPS, &[("OTEL_EXPORTER_OTLP_TIMEOUT", "0")]).await;
    let _silent = traced.collector.hold_all("*");
    traced.sidecar.get("/shops/1").await.outcome(Miss);
    traced.drain().await;
    assert!(traced.log().contains("didn't take the last spans"), "{}", traced.log());
}
