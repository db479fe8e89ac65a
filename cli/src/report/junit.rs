//! The JUnit report: a test case for each expectation, or for each result if there are none. In a suite, each
//! result has at least one.

use crate::{expect::Finding, log::Log};
use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use std::collections::HashSet;

/// XML 1.0 has no way at all to write some characters.
fn legal(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), "\u{fffd}")
}

fn case(group: &str, name: &str, problem: Option<(NonSuccessKind, String)>) -> TestCase {
    let status = problem.map_or_else(TestCaseStatus::success, |(kind, message)| {
        let mut status = TestCaseStatus::non_success(kind);
        status.set_message(legal(&message));
        status
    });
    let mut case = TestCase::new(legal(name), status);
    case.set_classname(legal(group));
    case
}

fn report(name: &str, cases: impl IntoIterator<Item = TestCase>) -> Result<String> {
    let mut report = Report::new("baremeter");
    let mut suite = TestSuite::new(name);
    suite.add_test_cases(cases);
    Ok(report.add_test_suite(suite).to_string()?)
}

pub fn measured(log: &Log, findings: &[Finding]) -> Result<String> {
    let failure = |finding: &Finding| {
        finding.failure.as_ref().map(|why| (NonSuccessKind::Failure, format!("{}: {why}", finding.place)))
    };
    let judged = findings.iter().map(|finding| case(&finding.group, &finding.name, failure(finding)));
    let judged_titles: HashSet<&str> = findings.iter().map(|finding| finding.group.as_str()).collect();
    let failed = log
        .failed_parts
        .iter()
        .map(|part| case(&part.title, "measured", Some((NonSuccessKind::Error, part.failure.to_string()))));
    let unjudged = log
        .results
        .iter()
        .filter(|result| findings.is_empty() || (log.is_joined && !judged_titles.contains(&*result.title())))
        .map(|result| case(&result.title(), "measured", None));
    report(&format!("baremeter (source: {})", log.source), judged.chain(unjudged).chain(failed))
}

/// An error, not a failure: nothing is known about the expectations.
pub fn not_measured(why: &str) -> Result<String> {
    report("baremeter", [case("log", "measured", Some((NonSuccessKind::Error, why.into())))])
}
