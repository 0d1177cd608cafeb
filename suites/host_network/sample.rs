//! The user's sample resource, as one case changes and watches it.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use kind_e2e::{
    Context, Value,
    conditions::{Check, count, each, ready},
    json,
    k8s_openapi::api::core::v1::Pod,
    kube::api::DynamicObject,
};

use super::{
    pods,
    settings::{Component, Settings},
};

pub(super) struct Sample {
    cx: Context,
    pub settings: Arc<Settings>,
    resource: Value,
}

impl Sample {
    pub fn new(cx: Context, settings: Arc<Settings>) -> Self {
        Self { cx, resource: settings.resource.clone(), settings }
    }

    pub fn components(&self) -> &[Component] {
        &self.settings.components
    }

    pub fn set_replicas(&mut self, replicas: usize) -> Result<()> {
        self.settings
            .components
            .iter()
            .try_for_each(|component| component.replicas.set(&mut self.resource, json!(replicas)))
    }

    /// Creates the resource with no switch set, and waits until it has settled.
    pub async fn start(&self) -> Result<()> {
        self.create_companions().await?;
        self.cx.writer().apply_from_sample(&self.resource, false).await?;
        self.settled().await
    }

    /// Creates the resource with every switch on.
    pub async fn create_on_host(&mut self) -> Result<()> {
        self.create_companions().await?;
        self.switch(|_| true).await
    }

    /// Sets the switch of each component to what `on` says.
    pub async fn switch(&mut self, on: impl Fn(&Component) -> bool) -> Result<()> {
        for component in &self.settings.components {
            self.cx.log(format_args!("set {} to {}", component.switch.0, on(component)));
            component.switch.set(&mut self.resource, json!(on(component)))?;
        }
        self.cx.writer().apply_from_sample(&self.resource, false).await.map(drop)
    }

    /// Waits until a component has all its pods, and each meets the condition.
    pub async fn pods(&self, component: &Component, condition: impl Fn(&Pod) -> Check) -> Result<Vec<Pod>> {
        let (each_pod, replicas) = (each(condition), component.replicas.count_in(&self.resource));
        let all = |pods: &[Pod]| each_pod(pods).and(count(replicas)(pods));
        self.cx.wait_all(&component.selector).until(all).await.with_context(|| self.wish(component))
    }

    /// Waits until every pod is ready on the network that its switch names, and the resource is ready.
    pub async fn settled(&self) -> Result<()> {
        self.pods_follow_the_switches().await?;
        let resource: DynamicObject = serde_json::from_value(self.resource.clone())?;
        self.cx.wait_object(&resource).await?.until(|resource| self.settings.ready.check(resource)).await?;
        // An operator may have changed one component while the other was being waited for.
        self.pods_follow_the_switches().await
    }

    pub fn is_on(&self, component: &Component) -> bool {
        component.switch.get(&self.resource) == &json!(true)
    }

    async fn pods_follow_the_switches(&self) -> Result<()> {
        for component in self.components() {
            let network = pods::on_network(self.is_on(component));
            self.pods(component, |pod| network(pod).and_then(|()| ready()(pod))).await?;
        }
        Ok(())
    }

    async fn create_companions(&self) -> Result<()> {
        for object in &self.settings.companions {
            self.cx.writer().apply_from_sample(object, true).await?;
        }
        Ok(())
    }

    fn wish(&self, component: &Component) -> String {
        match component.switch.get(&self.resource) {
            Value::Null => format!("{}, with {} not set", component.name, component.switch.0),
            value => format!("{}, with {} = {value}", component.name, component.switch.0),
        }
    }
}
