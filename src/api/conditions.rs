//! Conditions for waits.
//!
//! A condition is any function from an object to a [`Check`], so conditions combine with `?`:
//!
//! ```
//! use kind_e2e::{conditions::{Check, has, ready}, json, k8s_openapi::api::core::v1::Pod};
//!
//! fn ready_on_the_host_network(pod: &Pod) -> Check {
//!     has(json!({"spec": {"hostNetwork": true}}))(pod)?;
//!     ready()(pod)
//! }
//!
//! let missing = ready_on_the_host_network(&Pod::default()).unwrap_err();
//! assert_eq!(missing.to_string(), "spec.hostNetwork: expected true, saw nothing");
//! ```
//!
//! The status conditions here reject a status whose `observedGeneration` is behind `metadata.generation`.

use kube::{Resource, ResourceExt, runtime::wait::Condition};
use serde::Serialize;
use serde_json::{Value, json};

use crate::manifest::{self, Mismatch};

/// The result of a condition: `Ok` when it is met, and otherwise a mismatch that says what is missing.
pub type Check = Result<(), Mismatch>;

pub(super) const NOT_MET: &str = "kube's condition is not met";

/// Turns one of kube's own conditions into one for `stays`, [`each`] and the like.
///
/// Unlike the other conditions here, it adds no check of `observedGeneration`.
///
/// ```
/// use kind_e2e::{Context, conditions::{each, from_kube}, k8s_openapi::api::core::v1::Pod};
/// use kind_e2e::kube::runtime::wait::conditions::is_pod_running;
///
/// async fn all_run(cx: Context) -> anyhow::Result<()> {
///     cx.wait_all::<Pod>("app=db").until(each(from_kube(is_pod_running()))).await?;
///     Ok(())
/// }
/// ```
pub fn from_kube<K>(condition: impl Condition<K>) -> impl Fn(&K) -> Check {
    move |object| Mismatch::unless(condition.matches_object(Some(object)), NOT_MET)
}

/// The object exists.
pub fn exists<K>() -> impl Fn(&K) -> Check {
    |_| Ok(())
}

/// The object holds everything in `pattern`.
///
/// Maps may have more keys. Each item of a list must match some item of the object's list, in any
/// order, and `[]` matches only an empty list. `null` means that the field is absent.
pub fn has<K: Serialize>(pattern: Value) -> impl Fn(&K) -> Check {
    move |object| {
        let object = as_json(object)?;
        is_status_current(&pattern, &object)?;
        manifest::matches(&pattern, &object)
    }
}

/// The entry of this type in `status.conditions` has this status, such as `"True"`.
pub fn condition<K: Serialize>(kind: &str, status: &str) -> impl Fn(&K) -> Check + use<K> {
    let (kind, status) = (kind.to_owned(), status.to_owned());
    move |object| {
        let object = as_json(object)?;
        is_current(&object, &object["status"])?;
        let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        let found = conditions.find(|found| found["type"] == kind.as_str()).unwrap_or(&Value::Null);
        is_current(&object, found)?;
        manifest::matches(&json!({"status": status}), found)
            .map_err(|wrong| wrong.of(format!("condition {kind}")))
    }
}

/// The object's `Ready` condition is true, and the object is not being deleted.
pub fn ready<K: Serialize + Resource>() -> impl Fn(&K) -> Check {
    |object| {
        Mismatch::unless(object.meta().deletion_timestamp.is_none(), "it is terminating")?;
        condition("Ready", "True")(object)
    }
}

/// A pod has been given a node.
pub fn scheduled<K: Serialize>() -> impl Fn(&K) -> Check {
    |pod| Mismatch::unless(as_json(pod)?["spec"]["nodeName"].is_string(), "it has no node")
}

/// The object's deletion has begun.
pub fn terminating<K: Resource>() -> impl Fn(&K) -> Check {
    |object| Mismatch::unless(object.meta().deletion_timestamp.is_some(), "it has no deletionTimestamp")
}

/// Every pod of a Deployment, StatefulSet or DaemonSet is up to date and ready.
pub fn rolled_out<K: Serialize>() -> impl Fn(&K) -> Check {
    |workload| {
        let workload = as_json(workload)?;
        let (spec, status) = (&workload["spec"], &workload["status"]);
        Mismatch::unless(status["observedGeneration"].is_number(), "its controller has not seen it yet")?;
        is_current(&workload, status)?;
        let (wanted, counts) = match status["desiredNumberScheduled"].as_i64() {
            Some(nodes) => (nodes, ["currentNumberScheduled", "updatedNumberScheduled", "numberReady"]),
            None => {
                (spec["replicas"].as_i64().unwrap_or(1), ["replicas", "updatedReplicas", "readyReplicas"])
            }
        };
        counts.into_iter().try_for_each(|count| {
            let seen = status[count].as_i64().unwrap_or(0);
            Mismatch::unless(seen == wanted, format!("status.{count}: expected {wanted}, saw {seen}"))
        })
    }
}

/// For [`WaitAll`](crate::WaitAll): every object meets the condition.
pub fn each<K: Resource>(condition: impl Fn(&K) -> Check) -> impl Fn(&[K]) -> Check {
    move |objects| {
        objects.iter().try_for_each(|object| condition(object).map_err(|wrong| wrong.of(object.name_any())))
    }
}

/// For [`WaitAll`](crate::WaitAll): there are exactly this many objects, terminating ones included.
pub fn count<K>(wanted: usize) -> impl Fn(&[K]) -> Check {
    move |objects| {
        Mismatch::unless(objects.len() == wanted, format!("expected {wanted}, and {} matched", objects.len()))
    }
}

fn as_json(object: &impl Serialize) -> Result<Value, Mismatch> {
    serde_json::to_value(object).map_err(Mismatch::new)
}

/// Checks `observedGeneration` of the status, and of each condition in it that `pattern` names.
pub(crate) fn is_status_current(pattern: &Value, object: &Value) -> Check {
    let Some(wanted) = pattern.get("status") else { return Ok(()) };
    is_current(object, &object["status"])?;
    are_conditions_current(object, "status", wanted, &object["status"])
}

/// Conditions may be nested, as in a Gateway's `status.listeners`. `key` is the name of the field `actual`.
fn are_conditions_current(object: &Value, key: &str, wanted: &Value, actual: &Value) -> Check {
    match (wanted, actual) {
        (Value::Object(fields), _) => fields
            .iter()
            .try_for_each(|(key, wanted)| are_conditions_current(object, key, wanted, &actual[key])),
        (Value::Array(wanted), Value::Array(items)) => wanted.iter().try_for_each(|wanted| {
            let check = |item: &Value| match key {
                "conditions" => is_current(object, item).map_err(|stale| {
                    stale.of(format!("condition {}", item["type"].as_str().unwrap_or_default()))
                }),
                _ => are_conditions_current(object, "", wanted, item),
            };
            // One current item is enough. If none matches, the pattern itself says what is wrong.
            let matching = items.iter().filter(|item| manifest::matches(wanted, item).is_ok());
            matching.map(check).reduce(Check::or).unwrap_or(Ok(()))
        }),
        _ => Ok(()),
    }
}

fn is_current(object: &Value, status: &Value) -> Check {
    match (object["metadata"]["generation"].as_i64(), status["observedGeneration"].as_i64()) {
        (Some(generation), Some(observed)) if observed < generation => Err(Mismatch::new(format!(
            "the status is stale: generation {generation}, observedGeneration {observed}"
        ))),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {

    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    #[test]
    fn a_stale_status_is_not_believed() {
        let object = |on_status: i64, on_condition: i64| {
            let ready = json!({"type": "Ready", "status": "True", "observedGeneration": on_condition});
            json!({"metadata": {"generation": 2}, "status": {"observedGeneration": on_status, "conditions": [ready]}})
        };
        assert_eq!(condition("Ready", "True")(&object(2, 2)), Ok(()));
        let stale = Err(Mismatch::new("the status is stale: generation 2, observedGeneration 1"));
        assert_eq!(condition("Ready", "True")(&object(1, 2)), stale);
        assert_eq!(condition("Ready", "True")(&object(2, 1)), stale);
        assert_eq!(has(json!({"status": {}}))(&object(1, 2)), stale);
    }

    #[test]
    fn a_terminating_pod_is_not_ready() {
        let mut pod =
            json!({"metadata": {}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        let check = |pod: &Value| ready()(&serde_json::from_value::<Pod>(pod.clone()).unwrap());
        assert_eq!(check(&pod), Ok(()));
        pod["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
        assert_eq!(check(&pod), Err(Mismatch::new("it is terminating")));
    }

    #[test]
    fn a_rollout_is_over_when_no_old_pod_is_left() {
        let deployment = |replicas: i64| {
            let status = json!({"observedGeneration": 1, "replicas": replicas, "updatedReplicas": 2, "readyReplicas": 2});
            json!({"metadata": {"generation": 1}, "spec": {"replicas": 2}, "status": status})
        };
        assert_eq!(rolled_out()(&deployment(2)), Ok(()));
        assert_eq!(rolled_out()(&deployment(3)), Err(Mismatch::new("status.replicas: expected 2, saw 3")));
        assert!(rolled_out()(&json!({"spec": {"replicas": 0}, "status": {}})).is_err());
    }

    #[test]
    fn has_does_not_believe_a_condition_that_is_behind() {
        let conditions = |seen: u32| json!([{"type": "Ready", "status": "True", "observedGeneration": seen}, {"type": "Old", "observedGeneration": 1}]);
        let wanted = json!([{"type": "Ready", "status": "True"}]);
        for nest in
            [|list| json!({"conditions": list}), |list: Value| json!({"parents": [{"conditions": list}]})]
        {
            let check = |seen| {
                has(json!({"status": nest(wanted.clone())}))(
                    &json!({"metadata": {"generation": 2}, "status": nest(conditions(seen))}),
                )
            };
            assert_eq!(check(2), Ok(()));
            assert!(check(1).unwrap_err().to_string().starts_with("condition Ready: the status is stale"));
        }
    }
}
