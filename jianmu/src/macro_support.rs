//! The names that generated code uses. They are not public API, and change without notice.

pub use std::borrow::ToOwned;
pub use std::boxed::Box;
pub use std::marker::PhantomData;
pub use std::option::Option::{self, None, Some};
pub use std::result::Result::{self, Err, Ok};
pub use std::sync::Arc;

pub use jianmu_macros::followed_by;
pub use jianmu_rules as rules;

pub use crate::Failure;
pub use crate::core::catching::{ErrorPattern, is_error};
pub use crate::core::encoding::codec::{CodecOf, NoCodec};
pub use crate::core::failure::Reason;
pub use crate::core::local_key::LocalKind;
pub use crate::core::outline::{Site, Wire, Written};
pub use crate::core::safety::Safety;
pub use crate::core::signal::{SignalType, set_key};
pub use crate::core::state::{HasKey, Presence, Scope, starts_at};
pub use crate::nodes::depth::too_deep;
#[cfg(feature = "skill")]
pub use crate::skill::{
    registry::node_set,
    tree::{leaf::register, ports::*},
};
#[cfg(feature = "swarm")]
pub use crate::swarm::{
    NoInbox, Role, TypedRole,
    roles::function::*,
    roles::rounds::*,
    roles::typed::{Unwrapped, inbox_of},
};
pub use crate::tick::ctx_slot::CtxSlot;
#[cfg(feature = "agent")]
pub use crate::tool::{
    arguments::Checker,
    arguments::typed::{Parameter, check_by_types},
    binding::Binding,
    function::*,
    leaf::{Arguments, LeafArgument, LeafBind, LeafCall, PlainReturn, ReturnType, run_tool_leaf},
    output::{MaybeFiles, NoFiles},
    schema::*,
};
pub use crate::tree::backoff::Backoff;
pub use crate::tree::catch::{Catch, Handling, failure, failure_kind, is_caught};
pub use crate::tree::chain::{Chain, Selector, Sequence};
pub use crate::tree::children::{Empty, One, Pair};
pub use crate::tree::inline::Stop;
pub use crate::tree::labelled::Labelled;
pub use crate::tree::looping::{Loop, NeverAbort, Rounds, WithDigests, count};
pub use crate::tree::parallel::{Mark, Parallel, Policy};
pub use crate::tree::reactive::Reactive;
pub use crate::tree::remap::{CleanUp, ForceFailure, ForceSuccess, Invert, Remap};
pub use crate::tree::saga::Saga;
pub use crate::tree::shield::Shield;
pub use crate::tree::switch::{Choice, Switch};
pub use crate::tree::timeout::{Downtime, Timeout};
pub use crate::tree::while_loop::While;
pub use crate::wiring::apart::{apart, counts};
pub use crate::wiring::async_fn::{AsyncFn, Haltable};
pub use crate::wiring::bounds::*;
pub use crate::wiring::changes::*;
pub use crate::wiring::child::{ChildPlace, ChildSlot, PortsOf, step_around};
pub use crate::wiring::collection::{AnyCollection, Collection};
pub use crate::wiring::computed::{AnyComputed, Computed, evaluate};
pub use crate::wiring::constant::*;
pub use crate::wiring::for_each::{OnFailure, Plan};
pub use crate::wiring::identity::{ByHash, Digestible, Displayable, NoDigest, Printable};
pub use crate::wiring::item_body::copies_of;
pub use crate::wiring::key::*;
pub use crate::wiring::leaf::{Leaf, begin_storing, required, sockets, step};
pub use crate::wiring::list::{ItemTraits, ItemType, List, NoClone};
pub use crate::wiring::overwriting::{Look, require_unchanged};
pub use crate::wiring::port::*;
pub use crate::wiring::probe::*;
pub use crate::wiring::reset::*;
pub use crate::wiring::result::*;
pub use crate::wiring::scope::{Inside, InsideOpen, Root, Scoped};
pub use crate::wiring::scoped::Spliced;
pub use crate::wiring::subtree::{Slots, Subtree, View};
pub use crate::wiring::sync_fn::{SyncFn, world};

/// The traits whose methods stand in where no inherent method applies. The glob imports no name that a user would choose.
pub mod fallbacks {
    pub use jianmu_macros::{
        claim_path as a_node_is_a_function_with_the_node_attribute,
        claim_path as for_a_count_or_a_duration_from_a_key_write_a_closure_over_s,
        claim_path as after_equals_comes_a_rust_value_so_for_a_key_write_port_colon_key,
    };

    #[cfg(feature = "skill")]
    pub use super::AnyResult as _;
    pub use super::{
        AnyCollection as _, AnyComputed as _, AnyConstant as _, AnyReturn as _, AnyType as _,
        ByHash as _, Compare as _, NeverReset as _, NoClone as _, NoCodec as _, NoDigest as _,
        NoNode as _, OpenPlain as _, Resolved as _, Unpeeled as _,
    };
    #[cfg(feature = "agent")]
    pub use super::{Infallible as _, NoFiles as _, PlainReturn as _};
}
