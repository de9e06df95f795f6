//! The usual ways in which a reply says that it is not the whole. They never lead to a page: they only show that a read
//! is incomplete.

use ashore_core::names::shown;
use serde_json::Value;

use crate::page::{Page, is_set};

/// Keys in lower case and without separators. These are true unless the page is the last.
const MORE: &str = "hasmore hasmorepages hasnext hasnextpage more moreresults moreitemsincollection";
/// These are true on the last page.
const LAST: &str = "islast islastpage last done endofstream";
/// These are true if the server has given up.
const CUT_SHORT: &str = "incompleteresults truncated";
const POINTERS: &str = "next nexturl nexturi nextlink nextpage nextpageurl nextpageuri nextpagelink nextpagetoken \
    nexttoken nextcursor nextoffset nextrecordsurl odatanextlink continuationtoken aftercursor afterurl";
const ROW_COUNTS: &str =
    "total count totalcount totalresults totalitems totalrecords totalsize totalelements totalentries odatacount";
const PAGE_COUNTS: &str = "totalpages pagecount lastpage pages";

fn is_named(path: &str, names: &str) -> bool {
    let key = path.rsplit('.').next().unwrap_or_default();
    let key = String::from_iter(key.chars().filter(char::is_ascii_alphanumeric)).to_ascii_lowercase();
    names.split_whitespace().any(|name| name == key)
}

/// Whether a flag of this name is true on the last page.
pub fn marks_the_last(path: &str) -> bool {
    is_named(path, LAST)
}

fn parent(path: &str) -> &str {
    path.rsplit_once('.').unwrap_or_default().0
}

/// A number of rows or pages, and where a reply has it.
pub type Count = (u64, String);

impl Page<'_> {
    fn named<'p>(&'p self, names: &'p str) -> impl Iterator<Item = &'p (String, Value)> {
        self.others.iter().filter(move |(path, _)| is_named(path, names))
    }

    /// The path of each flag, and whether it says that a page follows.
    fn flags(&self) -> impl Iterator<Item = (&str, bool)> {
        let last = self.named(LAST).filter_map(|(path, value)| Some((&**path, !value.as_bool()?)));
        self.named(MORE).map(|(path, value)| (&**path, is_set(value))).chain(last)
    }

    pub fn says_it_is_last(&self) -> bool {
        self.pointer().is_none() && (self.flags().next().is_some() || self.named(POINTERS).next().is_some())
    }

    /// Where a flag says that rows are left.
    pub fn promise(&self) -> Option<String> {
        let cut = self.named(CUT_SHORT).filter(|(_, value)| *value == true).map(|(path, _)| &**path);
        self.flags().filter(|(_, has_more)| *has_more).map(|(path, _)| path).chain(cut).next().map(shown)
    }

    /// As `promise`, or where the reply points at a next page.
    pub fn pointer(&self) -> Option<String> {
        let is_token = |value: &Value| value.as_str().is_some_and(|text| text.parse::<u64>().is_err());
        let is_next = |link: &Value| link["relation"] == "next" || link["rel"] == "next";
        let has_next = |links: &Value| links.as_array().is_some_and(|links| links.iter().any(is_next));
        let pointers = (self.named(POINTERS))
            .chain(self.named("offset").filter(|(_, value)| is_token(value)))
            .chain(self.named("link links").filter(|(_, links)| has_next(links)));
        // Some servers give a cursor on the last page too, with a flag beside it or at the top.
        let is_idle =
            |path: &str| self.flags().any(|(flag, has_more)| !has_more && ["", parent(path)].contains(&parent(flag)));
        let in_body =
            pointers.filter(|(path, value)| is_set(value) && !is_idle(path)).map(|(path, _)| shown(path)).next();
        let in_header = self
            .link()
            .map(|_| "its Link header")
            .or(self.text("header:x-next-page").map(|_| "its X-Next-Page header"));
        self.promise().or(in_body).or(in_header.filter(|_| !is_idle("")).map(str::to_owned))
    }

    fn count(&self, names: &str, headers: [&str; 2]) -> Option<Count> {
        let paths = self.named(names).map(|(path, _)| path.clone()).chain(headers.map(|name| format!("header:{name}")));
        paths.filter_map(|path| Some((self.text(&path)?.parse().ok()?, shown(&path)))).max()
    }

    pub fn row_count(&self) -> Option<Count> {
        self.count(ROW_COUNTS, ["X-Total-Count", "X-WP-Total"])
    }

    pub fn page_count(&self) -> Option<Count> {
        self.count(PAGE_COUNTS, ["X-Total-Pages", "X-WP-TotalPages"])
    }
}
