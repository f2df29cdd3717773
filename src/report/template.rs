//! The operator's template for a webhook's body.

use minijinja::{Environment, Value};
use serde_json::json;

use super::facts::{Context, Facts};
use super::text::escape_control;
use crate::clock::Moment;
use crate::model::{Action, ActiveNotice, DrainReport, DrainSpec, Kind, Origin, Outcome};

const NAME: &str = "webhook template";

#[derive(Clone, Debug)]
pub struct Template {
    environment: Environment<'static>,
    pub is_json: bool,
}

impl Template {
    /// Tries the template on a notice and on a result, as there is no mending it when it is needed.
    pub fn new(source: &str) -> Result<Self, String> {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(minijinja::UndefinedBehavior::Chainable);
        environment
            .add_template_owned(NAME, source.trim_start_matches('\u{feff}').to_owned())
            .map_err(|error| error.to_string())?;
        let mut template = Self { environment, is_json: false };
        let [notice, result] = samples();
        template.check_names(&result)?;
        template.is_json = template.render(&notice)?.trim_start().starts_with(['{', '[']);
        let is_json = template.is_json;
        template.environment.set_formatter(move |out, _, value| Ok(out.write_str(&as_text(value, is_json))?));
        [notice, result].iter().try_for_each(|sample| template.render(sample).map(drop))?;
        Ok(template)
    }

    pub fn render(&self, facts: &serde_json::Value) -> Result<String, String> {
        let body = self.environment.get_template(NAME).and_then(|template| template.render(facts));
        let body = body.map_err(|error| error.to_string())?;
        if self.is_json
            && let Err(error) = serde_json::from_str::<serde::de::IgnoredAny>(&body)
        {
            return Err(format!(
                r#"it does not give valid JSON ({error}); write "{{{{ text }}}}" in quotes, or {{{{ result | tojson }}}}"#
            ));
        }
        Ok(body)
    }

    fn check_names(&self, sample: &serde_json::Value) -> Result<(), String> {
        let template = self.environment.get_template(NAME).map_err(|error| error.to_string())?;
        let is_known = |path: &String| {
            path.starts_with("labels.")
                || self.environment.globals().any(|(name, _)| name == path)
                || sample.pointer(&format!("/{}", path.replace('.', "/"))).is_some()
        };
        match template.undeclared_variables(true).into_iter().filter(|path| !is_known(path)).min() {
            Some(path) => Err(format!("there is no {path}; docs/operating.md lists the variables")),
            None => Ok(()),
        }
    }
}

/// A value can never end the string in which the template has put it.
fn as_text(value: &Value, in_json: bool) -> String {
    let text = match value.kind() {
        _ if value.is_safe() => return value.to_string(),
        minijinja::value::ValueKind::Undefined | minijinja::value::ValueKind::None => String::new(),
        minijinja::value::ValueKind::Bool => value.is_true().to_string(),
        _ => value.to_string(),
    };
    if !in_json {
        return escape_control(&text);
    }
    let quoted = json!(text).to_string();
    quoted.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')).unwrap_or_default().into()
}

fn samples() -> [serde_json::Value; 2] {
    let (now, text) = (Moment::now(), "sample \"text\"");
    let notice = ActiveNotice {
        id: text.into(),
        kind: Kind::Preemption,
        source: text.into(),
        description: text.into(),
        first_seen: now,
        deadline: Some(now),
        named_time: None,
        held_until: None,
    };
    let report =
        DrainReport::new(Origin::default(), &DrainSpec::manual(now, Some(now)), Outcome::Drained, now);
    let at_notice = Context::new(text).at_notice(text, &notice, Action::Drain);
    [json!(at_notice), json!(Facts { event: "result", result: Some(&report), ..at_notice })]
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\", \"admin\": true, \"b\": \"\n\x1b[2J\\";

    #[test]
    fn values_stay_text_inside_json() {
        let template = Template::new(
            r#"{"a": "{{ notice.description }}", "b": {{ labels | tojson }}, "c": "{{ result.outcome }}"}"#,
        );
        let facts = json!({"notice": {"description": HOSTILE}, "labels": {"k": HOSTILE}, "result": null});
        let body: serde_json::Value =
            serde_json::from_str(&template.unwrap().render(&facts).unwrap()).unwrap();
        assert_eq!(body, json!({"a": HOSTILE, "b": {"k": HOSTILE}, "c": ""}));
    }

    #[test]
    fn a_plain_text_template_gets_no_control_characters() {
        let template = Template::new("\u{feff}going: {{ node }}").unwrap();
        assert!(!template.is_json);
        assert_eq!(template.render(&json!({"node": "a\n\"b\""})).unwrap(), "going: a\\n\"b\"");
    }

    #[test]
    fn a_bad_template_is_refused_with_its_fault() {
        let faults = [
            ("{{ node", "syntax error"),
            ("{{ .NodeName }}", "syntax error"),
            ("{{ nod }}", "there is no nod"),
            ("{{ notice.knd }}", "there is no notice.knd"),
            ("{{ node | shout }}", "unknown filter"),
            (r#"{"text": {{ text }}}"#, "valid JSON"),
            (r#"{"a": 1{% if result %},{% endif %}}"#, "valid JSON"),
        ];
        for (source, fault) in faults {
            let error = Template::new(source).unwrap_err();
            assert!(error.contains(fault), "{source}: {error}");
        }
    }
}
