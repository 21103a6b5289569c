//! The recipe for `git bisect run`, as the docs have it.

use crate::guest::turn;

const RECIPES: &str = include_str!("../../../../docs/recipes.md");

/// Seven commits. The fourth, which git tries first, breaks the link, and the sixth slows it.
const HISTORY: &str = r#"
    cd "$(mktemp -d)"
    trap 'rdmeter lab --fault link0:both:clear' EXIT
    export GIT_CONFIG_GLOBAL=/dev/null
    git init -q
    git config user.name test
    git config user.email test@example.com
    number=0
    for fault in clear clear clear loss=100% clear delay=100ms delay=100ms; do
        number=$((number + 1))
        printf '#!/bin/sh\nrdmeter lab --fault link0:both:clear --fault link0:both:%s # %s\n' $fault $number >deploy.sh
        chmod +x deploy.sh
        git add deploy.sh
        git commit -qm "commit $number"
        [ $number != 1 ] || git tag v1
    done
"#;

#[test]
fn git_finds_the_slow_commit_and_skips_one_that_cannot_be_measured() {
    let recipe =
        RECIPES.split("```\n").find(|block| block.starts_with("git bisect start")).unwrap();
    let ran = turn().run("6.12", &format!("{HISTORY}\n{recipe}\ngit bisect log")).exits(0);
    let logged = |start: &str| {
        let lines = ran.output.lines().filter(|line| line.starts_with(start));
        lines
            .filter_map(|line| line.rsplit_once("] "))
            .map(|(_, subject)| subject)
            .collect::<Vec<_>>()
    };
    assert_eq!(logged("# first bad commit"), ["commit 6"], "{ran:?}");
    assert_eq!(logged("# skip"), ["commit 4"], "{ran:?}");
}
