# A tag such as v0.1.0 publishes the binaries as a release, and the image as REGISTRY/OWNER/REPOSITORY:0.1.0.
# Set the variable REGISTRY. A registry other than GitHub's also needs REGISTRY_USER and the secret REGISTRY_TOKEN.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  REGISTRY: ${{ vars.REGISTRY }}
  REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}

jobs:
  name:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.name.outputs.version }}
      image: ${{ steps.name.outputs.image }}
    steps:
      - uses: actions/checkout@v5
      - id: name
        name: Check the tag against Cargo.toml
        run: |
          version=$(cargo metadata --no-deps --format-version 1 | jq -r '.packages[0].version')
          [[ $GITHUB_REF_NAME == "v$version" ]] || { echo "::error::Cargo.toml says $version"; exit 1; }
          echo "version=$version" >> "$GITHUB_OUTPUT"
          echo "image=${REGISTRY:?set this repository variable}/${GITHUB_REPOSITORY,,}:$version" >> "$GITHUB_OUTPUT"

  binary:
    needs: name
    strategy:
      matrix:
        include: # The older Ubuntu keeps the binaries to glibc 2.35.
          - {runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu}
          - {runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu}
          - {runner: macos-15, target: aarch64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    env:
      RUSTUP_TOOLCHAIN: "1.95"
      ARCHIVE: inquest-${{ needs.name.outputs.version }}-${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --release --locked
      - run: target/release/inquest test topologies/payments.yaml
      - name: Pack
        run: |
          mkdir "$ARCHIVE"
          cp target/release/inquest LICENSE README.md CHANGELOG.md "$ARCHIVE"
          tar -czf "$ARCHIVE.tar.gz" "$ARCHIVE"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: ${{ env.ARCHIVE }}.tar.gz
          if-no-files-found: error

  # Each architecture is built on its own hardware, since emulation would take hours.
  image:
    needs: name
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    permissions: {contents: read, packages: write}
    env:
      IMAGE: ${{ needs.name.outputs.image }}-${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
      - run: docker build --tag "$IMAGE" --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
      - run: docker run --rm --read-only --volume "$PWD:/src:ro" "$IMAGE" check /src/deploy/kubernetes/topology.yaml
      - uses: docker/login-action@v3
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ env.REGISTRY_USER }}
          password: ${{ secrets.REGISTRY_TOKEN || github.token }}
      - run: docker push "$IMAGE"

  publish:
    needs: [name, binary, image]
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write}
    env:
      IMAGE: ${{ needs.name.outputs.image }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - uses: docker/login-action@v3
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ env.REGISTRY_USER }}
          password: ${{ secrets.REGISTRY_TOKEN || github.token }}
      - run: docker buildx imagetools create --tag "$IMAGE" "$IMAGE-amd64" "$IMAGE-arm64"
      - name: Release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum inquest-*.tar.gz > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes "The image is \`$IMAGE\`." inquest-*.tar.gz SHA256SUMS
