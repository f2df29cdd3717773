//! Cuts a list's JSON into its items as its bytes arrive.
//!
//! `serde_json` can only stream from a reader that blocks. So this follows the brackets of the envelope, and
//! leaves every value inside it to `serde_json`.

use serde_json::value::RawValue;

use super::ApiError;
use super::client::MAX_OBJECT;
use super::list::ListMetadata;

#[derive(Default)]
pub struct Splitter {
    /// What has arrived and is not a whole value yet.
    pending: Vec<u8>,
    /// A value is parsed again only when this much is pending, so that a large one takes linear time.
    wanted: usize,
    place: Place,
    metadata: ListMetadata,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Start,
    Key,
    MetadataValue,
    ItemsValue,
    OtherValue,
    Item,
    End,
}

/// Gets each item's JSON.
pub type Take<'a> = &'a mut (dyn FnMut(&str) -> Result<(), ApiError> + Send);

impl Splitter {
    pub fn push(&mut self, chunk: &[u8], take: Take) -> Result<(), ApiError> {
        self.pending.extend_from_slice(chunk);
        if self.pending.len() >= self.wanted {
            self.split(take)?;
        }
        Ok(())
    }

    /// A reply that is cut short, or no list, is never taken for a shorter list.
    pub fn finish(mut self, take: Take) -> Result<ListMetadata, ApiError> {
        self.split(take)?;
        if self.place != Place::End || self.metadata.resource_version.is_empty() {
            return Err(not_a_list());
        }
        Ok(self.metadata)
    }

    fn split(&mut self, take: Take) -> Result<(), ApiError> {
        let (mut pending, mut used) = (std::mem::take(&mut self.pending), 0);
        while let Some(length) = self.advance(pending.get(used..).unwrap_or_default(), take)? {
            used += length;
        }
        pending.drain(..used);
        if pending.len() >= MAX_OBJECT {
            return Err(ApiError::oversized());
        }
        (self.wanted, self.pending) = ((2 * pending.len()).min(MAX_OBJECT), pending);
        Ok(())
    }

    /// Reads one piece of punctuation or one value. Returns its length, or `None` if more must arrive first.
    fn advance(&mut self, bytes: &[u8], take: Take) -> Result<Option<usize>, ApiError> {
        self.place = match (self.place, bytes.first()) {
            (_, None) => return Ok(None),
            (place, Some(b' ' | b'\t' | b'\r' | b'\n' | b',' | b':')) => place,
            (Place::Start, Some(b'{')) | (Place::Item, Some(b']')) => Place::Key,
            (Place::ItemsValue, Some(b'[')) => Place::Item,
            (Place::Key, Some(b'}')) => Place::End,
            (Place::Start | Place::End, _) => return Err(not_a_list()),
            _ => return self.read_value(bytes, take),
        };
        Ok(Some(1))
    }

    fn read_value(&mut self, bytes: &[u8], take: Take) -> Result<Option<usize>, ApiError> {
        // A number at the very end may go on in the next bytes, or be invalid without them.
        let whole = bytes
            .iter()
            .rposition(|byte| !b"0123456789+-.eE".contains(byte))
            .and_then(|last| bytes.get(..=last));
        let json = match serde_json::Deserializer::from_slice(whole.unwrap_or_default())
            .into_iter::<&RawValue>()
            .next()
        {
            Some(Ok(value)) => value.get(),
            Some(Err(error)) if !error.is_eof() => return Err(error.into()),
            _ => return Ok(None),
        };
        self.place = match (self.place, json) {
            (Place::Key, r#""metadata""#) => Place::MetadataValue,
            (Place::Key, r#""items""#) => Place::ItemsValue,
            (Place::Key, _) => Place::OtherValue,
            (Place::MetadataValue, _) => {
                self.metadata = serde_json::from_str(json)?;
                Place::Key
            }
            (Place::Item, _) => {
                take(json)?;
                Place::Item
            }
            _ => Place::Key,
        };
        Ok(Some(json.len()))
    }
}

fn not_a_list() -> ApiError {
    ApiError::Unreadable("it is not a whole list".into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const ITEMS: [&str; 2] = [r#"{"a": "]},\"é", "n": [-1.5e3]}"#, r#"{"items": [null]}"#];
    const LIST: &str = r#"{"kind": "PodList", "items": [{"a": "]},\"é", "n": [-1.5e3]}, {"items": [null]}],
        "size": 12, "metadata": {"resourceVersion": "7"}}"#;

    fn split(json: &[u8], chunk: usize) -> Result<(Vec<String>, String), ApiError> {
        let (mut splitter, mut items) = (Splitter::default(), Vec::new());
        let mut take = |item: &str| {
            items.push(item.to_owned());
            Ok(())
        };
        json.chunks(chunk).try_for_each(|chunk| splitter.push(chunk, &mut take))?;
        let version = splitter.finish(&mut take)?.resource_version;
        Ok((items, version))
    }

    #[test]
    fn items_are_the_same_wherever_the_chunks_end() {
        for chunk in 1..=LIST.len() {
            assert_eq!(split(LIST.as_bytes(), chunk).unwrap(), (ITEMS.map(String::from).into(), "7".into()));
        }
    }

    #[test]
    fn a_reply_that_is_cut_short_or_no_list_is_an_error() {
        for length in 0..LIST.len() {
            assert!(split(&LIST.as_bytes()[..length], 16).is_err(), "{length}");
        }
        for other in ["{}", "<html>", r#"{"kind": "Status", "metadata": {}}"#] {
            assert!(split(other.as_bytes(), 16).is_err(), "{other}");
        }
    }

    #[test]
    fn an_item_without_end_is_refused_at_the_limit() {
        let endless = [br#"{"items": [""#.as_slice(), &vec![b'a'; MAX_OBJECT]].concat();
        assert!(matches!(split(&endless, 1 << 20), Err(ApiError::TooLarge(_))));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn whatever_is_a_list_gives_the_items_that_serde_finds(json in crate::testing::mangled(&[LIST]), chunk in 1..40_usize) {
            let whole = serde_json::from_str::<serde_json::Value>(&json);
            if let (Ok((items, _)), Ok(whole)) = (split(json.as_bytes(), chunk), whole) {
                let items: Vec<serde_json::Value> = items.iter().map(|item| serde_json::from_str(item).unwrap()).collect();
                prop_assert_eq!(items, whole["items"].as_array().cloned().unwrap_or_default());
            }
        }
    }
}
