//! Takes the commit of the previous build into the cache, and reads its manifests.

use anyhow::{Context, Result};

use crate::{config::Settings, tools::Checkout};

pub(super) async fn check_out(settings: &mut Settings) -> Result<()> {
    let Some(previous) = settings.operator.as_mut().and_then(|operator| operator.previous.as_mut()) else {
        return Ok(());
    };
    let Some(commit) = previous.commit.clone() else { return Ok(()) };
    let read = async {
        let checkout = Checkout::of(settings.project.dir(), &commit).await?;
        let id = checkout.complete(&previous.named_paths()).await?;
        previous.read_from(&checkout.dir, &id)
    };
    read.await.with_context(|| format!("cannot take {commit} as the previous build"))
}
