//! The reports in the programs that read them. scripts/nightly-tools.sh provides those.

use crate::{
    failures::TALKER,
    sandbox::{Sandbox, assert_has},
};

crate::trials![junit_xml_fits_the_schema_and_chromium_shows_the_page];

fn junit_xml_fits_the_schema_and_chromium_shows_the_page() {
    let schema =
        std::env::var("JUNIT_SCHEMA").expect("set JUNIT_SCHEMA to junit-10.xsd, as `make nightly` does");
    let sandbox = Sandbox::new();
    let cases = "evidence::wrong fails_at_first gates::old bug_shows bug_gate";
    sandbox
        .write_operator(TALKER)
        .run(&format!("run --provider bare --k8s 1.34,1.99 --retries 1 --audit-gates {cases}"))
        .exits(3);

    let junit = sandbox.read("target/e2e/junit.xml");
    assert_has(
        &junit,
        &[
            "<skipped message=",
            "<flakyFailure",
            "<rerunFailure",
            "<error",
            "<system-out>",
            "value=\"v1.34.3\"",
        ],
    );
    let validate = duct::cmd!("xmllint", "--nonet", "--noout", "--schema", schema, "target/e2e/junit.xml");
    sandbox.finish(&validate.dir(&sandbox.path).unchecked()).exits(0);

    // In a network namespace of its own, the page can fetch nothing.
    let offline =
        ["--net", "--map-root-user", "chromium", "--headless", "--no-sandbox", "--user-data-dir=profile"];
    let chromium = |action: &str| {
        let arguments =
            offline.into_iter().chain(["--window-size=1200,900", action, "target/e2e/report.html"]);
        duct::cmd("unshare", arguments).dir(&sandbox.path).stderr_null().read().unwrap()
    };
    let page = chromium("--dump-dom");
    assert_has(
        &page,
        &["<title>kind-e2e: failed</title>", "&lt;script&gt;document.title", "<th>bare v1.34.3"],
    );
    assert_has(
        &page,
        &["step", "change", "event warning", "operator", "failure"]
            .map(|source| format!("<tr class=\"{source}\">"))
            .each_ref()
            .map(String::as_str),
    );
    for link in page.split("href=\"#").skip(1) {
        assert_has(&page, &[&format!("id=\"{}\"", link.split('"').next().unwrap())]);
    }
    chromium("--screenshot=page.png");
    assert!(sandbox.path.join("page.png").metadata().unwrap().len() > 20_000, "the page is blank");
}
