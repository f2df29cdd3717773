# Publishes a release for the tag vVERSION. It only calls scripts that also run by hand.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade test builds the first release.
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.95 --component clippy,rustfmt --target aarch64-unknown-linux-gnu && rustup default 1.95
      - run: .ci/run
      - run: scripts/test-release

  mac:
    runs-on: macos-14
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo build --locked --release && target/release/last-call audit --help
      - uses: actions/upload-artifact@v4
        with:
          name: mac
          path: target/release/last-call

  publish:
    needs: [test, mac]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: write
      packages: write
      # For signing without a key.
      id-token: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.95 --profile minimal --target aarch64-unknown-linux-gnu && rustup default 1.95
      - uses: actions/download-artifact@v4
        with:
          name: mac
          path: target/mac
      - name: Package
        run: |
          scripts/package --arch all --mac target/mac/last-call --image "ghcr.io/${GITHUB_REPOSITORY,,}" \
            --url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
          test -e "dist/last-call-${GITHUB_REF_NAME#v}.tgz" || { echo "The tag is not the version in Cargo.toml."; exit 1; }
      - name: Push and sign the image and the chart
        run: |
          # skopeo, helm and cosign all read Docker's login.
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          scripts/publish
      - name: Create the release
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
