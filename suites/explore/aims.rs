//! The cases of `explore`: what each is about, its name, and how likely it is to find a bug.

use crate::{
    checks,
    config::FaultKind,
    schema::{FieldPath, Schema},
    trial::{CaseKind, Check, Sample, Subject},
};

const FAULTS: [(FaultKind, &str, &str); 5] = [
    (FaultKind::Kill, "crash", "crash_point"),
    (FaultKind::Conflict, "conflict", "api_error"),
    (FaultKind::ServerError, "server_error", "api_error"),
    (FaultKind::LostReply, "lost_reply", "api_error"),
    (FaultKind::HoldWatch, "stale_view", "stale_view"),
];

/// What one case explores.
#[derive(Clone)]
pub(super) enum Aim {
    Sample,
    Field(FieldPath),
    Pair([FieldPath; 2]),
    Scenario(&'static str, &'static Check),
    FaultAtCreation(FaultKind),
    FaultAtAChange(FaultKind),
}

pub(super) fn all(schema: &Schema, sample: &Sample, pairs: usize) -> Vec<Aim> {
    let mut all = vec![Aim::Sample];
    for check in checks::ALL {
        for kind in check.decides {
            match kind {
                CaseKind::Scenario(name) if name.contains("references") && sample.references().is_empty() => {
                }
                CaseKind::Scenario(name) => all.push(Aim::Scenario(name, check)),
                _ => {}
            }
        }
    }
    all.extend(
        FAULTS.iter().flat_map(|(kind, ..)| [Aim::FaultAtCreation(*kind), Aim::FaultAtAChange(*kind)]),
    );
    all.extend(schema.fields.iter().map(|field| Aim::Field(field.path.clone())));
    all.extend(schema.pairs(pairs).into_iter().map(Aim::Pair));
    all
}

/// The name of a fault's cases, and that of the check which judges it.
fn names_of(kind: FaultKind) -> (&'static str, &'static str) {
    FAULTS.iter().find(|fault| fault.0 == kind).map_or(("", ""), |(_, case, check)| (case, check))
}

impl Aim {
    pub fn kind(&self) -> CaseKind {
        match self {
            Self::Sample => CaseKind::Sample,
            Self::Field(_) | Self::Pair(_) => CaseKind::Field,
            Self::Scenario(name, _) => CaseKind::Scenario(name),
            Self::FaultAtCreation(_) | Self::FaultAtAChange(_) => CaseKind::Fault,
        }
    }

    pub fn subject(&self, sample: &Sample) -> Subject {
        let (field, only) = match self {
            Self::Field(path) | Self::Pair([path, _]) => (Some(path.to_string()), None),
            Self::Sample | Self::Scenario(..) => (Some("spec".to_owned()), None),
            Self::FaultAtCreation(kind) => (Some("spec".to_owned()), Some(names_of(*kind).1)),
            Self::FaultAtAChange(kind) => (None, Some(names_of(*kind).1)),
        };
        Subject::new(checks::of_case(self.kind(), only), sample, field)
    }

    pub fn name(&self) -> String {
        match self {
            Self::Sample => "field::spec".to_owned(),
            Self::Field(path) => format!("field::{path}"),
            Self::Pair([one, other]) => format!("pair::{one}+{other}"),
            Self::Scenario(name, _) => (*name).to_owned(),
            Self::FaultAtCreation(kind) => format!("{}::create", names_of(*kind).0),
            Self::FaultAtAChange(kind) => format!("{}::change", names_of(*kind).0),
        }
    }

    pub fn about(&self, subject: &Subject) -> &'static str {
        match self {
            Self::Sample => "with the sample, the operator comes to rest and lets it be deleted",
            Self::Field(_) => "the operator follows this field",
            Self::Pair(_) => "the operator follows these two fields when they change at once",
            Self::Scenario(_, check) => check.about,
            Self::FaultAtCreation(_) | Self::FaultAtAChange(_) => subject.checks[0].about,
        }
    }

    pub fn needs_the_proxy(&self) -> bool {
        self.kind() == CaseKind::Fault
            || matches!(self, Self::Scenario("deletion::during_creation" | "neighbours::same_name", _))
    }

    /// Lower for a case that finds more bugs for its time. Most fixes of real operators are about one field.
    pub fn rank(&self, schema: &Schema) -> usize {
        match self {
            Self::Sample => 0,
            Self::Scenario(..) => 1,
            Self::Field(path) if !path.of(&schema.spec).is_null() || path.names_a_reference() => 2,
            Self::FaultAtCreation(FaultKind::Kill) => 3,
            Self::Pair(paths) if paths.iter().all(FieldPath::names_a_reference) => 3,
            Self::Field(path) => 3 + path.parents().count().min(3),
            Self::FaultAtAChange(FaultKind::Kill) => 5,
            Self::Pair(_) | Self::FaultAtCreation(_) => 7,
            Self::FaultAtAChange(_) => 8,
        }
    }
}
