//! Reads the `OTEL_` variables as OpenTelemetry's specification defines them.

pub(super) const EXPORTER: &str = "OTEL_TRACES_EXPORTER";

pub(super) struct Variable {
    #[cfg_attr(not(feature = "otlp"), expect(dead_code))]
    pub name: String,
    pub value: String,
}

impl Variable {
    /// An empty variable counts as unset.
    pub(super) fn get(name: &str) -> Option<Self> {
        let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
        (!value.is_empty()).then(|| Self { name: name.to_owned(), value })
    }

    /// A setting of the exporter: the one for traces, or else the one for all signals.
    pub(super) fn of_exporter(setting: &str) -> Option<Self> {
        Self::get(&format!("OTEL_EXPORTER_OTLP_TRACES_{setting}"))
            .or_else(|| Self::get(&format!("OTEL_EXPORTER_OTLP_{setting}")))
    }

    pub(super) fn is(&self, word: &str) -> bool {
        self.value.eq_ignore_ascii_case(word)
    }
}

pub(super) fn are_traces_wanted() -> bool {
    if Variable::get("OTEL_SDK_DISABLED").is_some_and(|disabled| disabled.is("true")) {
        return false;
    }
    match Variable::get(EXPORTER) {
        Some(exporter) => !exporter.is("none"),
        None => Variable::of_exporter("ENDPOINT").is_some(),
    }
}
