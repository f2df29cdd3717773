use std::time::Duration;

use proptest::prelude::*;
use reqwest::StatusCode;

use super::AwsSettings;
use super::api::{self, Region};
use crate::model::LifecycleTimeouts;

const HOOKS: &str = r#"<DescribeLifecycleHooksResponse xmlns="http://autoscaling.amazonaws.com/doc/2011-01-01/"><LifecycleHooks>
    <member><LifecycleHookName>up</LifecycleHookName><LifecycleTransition>autoscaling:EC2_INSTANCE_LAUNCHING</LifecycleTransition></member>
    <member><LifecycleHookName>down</LifecycleHookName><LifecycleTransition>autoscaling:EC2_INSTANCE_TERMINATING</LifecycleTransition>
    <HeartbeatTimeout>300</HeartbeatTimeout><GlobalTimeout>30000</GlobalTimeout></member></LifecycleHooks></DescribeLifecycleHooksResponse>"#;
const REFUSAL: &str = "<ErrorResponse><Error><Code>SignatureDoesNotMatch</Code><Message>token:hunter2</Message></Error></ErrorResponse>";

/// As values: nothing may ever connect to them from a test.
#[test]
fn each_partition_has_its_own_address_unless_a_variable_gives_one() {
    let address = |region: &str, variables: &[(&str, &str)]| {
        let variables = variables.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect();
        let region = Region { name: region.into(), domain: api::usual_domain(region).into() };
        let settings = AwsSettings { lifecycle_hook: String::new(), variables };
        region
            .endpoint("autoscaling", "AUTO_SCALING", &settings)
            .map_or_else(|error| error.to_string(), String::from)
    };
    let (own, all) =
        (("AWS_ENDPOINT_URL_AUTO_SCALING", "http://127.0.0.1:1"), ("AWS_ENDPOINT_URL", "localhost:2"));

    assert_eq!(address("us-gov-west-1", &[]), "https://autoscaling.us-gov-west-1.amazonaws.com/");
    assert_eq!(address("cn-north-1", &[]), "https://autoscaling.cn-north-1.amazonaws.com.cn/");
    assert_eq!(address("eusc-de-east-1", &[]), "https://autoscaling.eusc-de-east-1.amazonaws.eu/");
    assert_eq!(address("cn-north-1", &[own, all]), "http://127.0.0.1:1/");
    assert!(address("cn-north-1", &[all]).starts_with("AWS_ENDPOINT_URL is no URL"));

    let (fips, dual_stack) = (("AWS_USE_FIPS_ENDPOINT", "true"), ("AWS_USE_DUALSTACK_ENDPOINT", "True"));
    assert_eq!(address("us-east-1", &[fips]), "https://autoscaling-fips.us-east-1.amazonaws.com/");
    assert_eq!(address("us-gov-west-1", &[fips]), "https://autoscaling.us-gov-west-1.amazonaws.com/");
    assert_eq!(
        address("us-gov-west-1", &[fips, dual_stack]),
        "https://autoscaling-fips.us-gov-west-1.api.aws/"
    );
    assert_eq!(
        address("cn-north-1", &[dual_stack]),
        "https://autoscaling.cn-north-1.api.amazonwebservices.com.cn/"
    );
}

#[test]
fn only_a_termination_hook_of_the_right_name_counts() {
    let timeouts = ["down", "up", "other"].map(|name| api::hook_timeouts(HOOKS, name).unwrap());
    let down = LifecycleTimeouts { heartbeat: Duration::from_mins(5), global: Duration::from_mins(500) };
    assert_eq!(timeouts, [Some(down), None, None]);
}

#[test]
fn a_refusal_that_quotes_the_request_shows_no_secret() {
    let error = api::refusal(StatusCode::FORBIDDEN, REFUSAL, &["", "hunter2"]);
    assert_eq!(error.to_string(), "AWS answered SignatureDoesNotMatch: token:[secret]");
}

#[test]
fn a_reply_that_nests_without_end_is_refused() {
    assert!(api::hook_timeouts(&"<a>".repeat(300_000), "down").is_err());
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn any_reply_is_read_or_refused_in_a_few_words(text in crate::testing::mangled(&[HOOKS, REFUSAL, r#"{"AccessKeyId": 7}"#])) {
        let errors = [
            api::hook_timeouts(&text, "down").err().map(|error| error.to_string()),
            api::instance(&text, "i-1").err().map(|error| error.to_string()),
            super::credentials::from_json(&text).err(),
            Some(api::refusal(StatusCode::BAD_REQUEST, &text, &[]).to_string()),
        ];
        prop_assert!(errors.iter().flatten().all(|error| error.chars().count() < 700));
    }
}
