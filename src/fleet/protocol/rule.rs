//! The protocol's rules by name, so that the simulation can take each out and see old reads.

/// `docs/internals/consistency.md` says what each prevents. Outside unit tests, they always hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(test, derive(strum::EnumIter))]
#[cfg_attr(not(test), expect(dead_code, reason = "some are only in the model"))]
pub(crate) enum Rule {
    WritersWaitForReaders,
    WindowRunsFromSending,
    WindowNeedsTheWholeLog,
    WindowNeedsTheRollCall,
    AnswerNeedsAnEmptyQueue,
    WritesWaitForRedis,
    PausesDoNotCount,
    OwnChangesApplyAtOnce,
    RecordsMustChain,
    PeersAreRemembered,
    DeposedWritesUnconfirm,
    YoungShapesAreProvisional,
    SkippingNeedsAWindow,
    ForgettingRaisesFloors,
    TrimmingRaisesFloors,
    LeavingEndsTheWindow,
    EveryRecordHasTheScopes,
    // These are in `sync.lua`, and are taken out of the simulation's model of it.
    AnotherServerStartsAnEpoch,
    MissingWitnessStartsAnEpoch,
    JoiningWaitsForWitnesses,
    MissingShapesStartAnEpoch,
    OutageStartsARollCall,
    YoungEpochsWait,
    RollCallsHoldWriters,
    SilentSidecarsVanish,
    NewShapesUnconfirm,
    VanishingSkipsNumbers,
}

#[cfg(test)]
thread_local! {
    pub static TAKEN_OUT: std::cell::Cell<Option<Rule>> = const { std::cell::Cell::new(None) };
}

impl Rule {
    #[cfg(not(test))]
    pub(crate) const fn holds(self) -> bool {
        true
    }

    #[cfg(test)]
    pub(crate) fn holds(self) -> bool {
        TAKEN_OUT.get() != Some(self)
    }
}
