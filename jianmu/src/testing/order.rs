//! Rules of order over a run's effects and answers.

use std::fmt;

/// Something that happens in a run, for the rules [`never_before`](super::Explorer::never_before) and
/// [`followed_by`](super::Explorer::followed_by). It is named after its step, tool or question.
///
/// An effect that runs again under the same idempotency key counts as happening once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Happening {
    kind: Kind,
    name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Effect,
    Approval,
    Denial,
    Answer,
}

impl Happening {
    /// A step or a tool call runs.
    pub fn effect(name: &str) -> Self {
        Self { kind: Kind::Effect, name: name.to_owned() }
    }

    /// The host approves a tool call.
    pub fn approval(name: &str) -> Self {
        Self { kind: Kind::Approval, name: name.to_owned() }
    }

    /// The host denies a tool call, or declines a question.
    pub fn denial(name: &str) -> Self {
        Self { kind: Kind::Denial, name: name.to_owned() }
    }

    /// The host answers a question.
    pub fn answer(name: &str) -> Self {
        Self { kind: Kind::Answer, name: name.to_owned() }
    }
}

impl fmt::Display for Happening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let before = match self.kind {
            Kind::Effect => "",
            Kind::Approval => "the approval of ",
            Kind::Denial => "the denial of ",
            Kind::Answer => "the answer to ",
        };
        write!(f, "{before}`{}`", self.name)
    }
}

/// A happening in a schedule.
pub(super) struct Occurrence {
    pub what: Happening,
    /// False for an effect that has failed, or has not ended.
    pub has_succeeded: bool,
}

pub(super) enum Rule {
    NeverBefore { later: Happening, earlier: Happening },
    FollowedBy { first: Happening, sequels: Vec<Happening> },
}

impl Rule {
    /// Whether `history` breaks it. Only a run that `has_ended` can lack a sequel.
    pub fn is_broken(&self, history: &[Occurrence], has_ended: bool) -> bool {
        // How many of the earlier happenings wait for a partner.
        let mut unmatched = 0_usize;
        for Occurrence { what, has_succeeded } in history {
            match self {
                Self::NeverBefore { later, .. } if what == later && unmatched == 0 => return true,
                Self::NeverBefore { later, .. } if what == later => unmatched -= 1,
                _ if !has_succeeded => {}
                Self::NeverBefore { earlier: first, .. } | Self::FollowedBy { first, .. }
                    if what == first =>
                {
                    unmatched += 1;
                }
                Self::FollowedBy { sequels, .. } if sequels.contains(what) => {
                    unmatched = unmatched.saturating_sub(1);
                }
                _ => {}
            }
        }
        matches!(self, Self::FollowedBy { .. }) && has_ended && unmatched > 0
    }

    /// The happening without which the rule cannot be broken.
    pub fn subject(&self) -> &Happening {
        match self {
            Self::NeverBefore { later: subject, .. } | Self::FollowedBy { first: subject, .. } => {
                subject
            }
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NeverBefore { later, earlier } => write!(f, "never {later} before {earlier}"),
            Self::FollowedBy { first, sequels } => {
                let sequels = Vec::from_iter(sequels.iter().map(Happening::to_string));
                write!(f, "every {first} is followed by {}", sequels.join(" or "))
            }
        }
    }
}
