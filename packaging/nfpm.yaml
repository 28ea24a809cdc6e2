name: postern
arch: ${ARCH}
version: ${VERSION}
section: net
maintainer: The Postern maintainers
license: Apache-2.0
description: |
  Egress firewall for sandboxes
  Says which hosts a command, container or microVM may reach, keeps registries
  read-only and keys outside, and shows what was blocked.
recommends: [ca-certificates]
contents:
  - {src: "dist/linux-${ARCH}/*", dst: /usr/bin/, expand: true}
  - {src: packaging/postern.service, dst: /usr/lib/systemd/system/postern.service}
  - {src: packaging/config.yaml, dst: /etc/postern/config.yaml, type: config|noreplace}
  - {src: packaging/apparmor, dst: /usr/share/postern/apparmor}
  - {src: dist/manual/man/*, dst: /usr/share/man/man1/}
  - {src: dist/manual/postern.bash, dst: /usr/share/bash-completion/completions/postern}
  - {src: dist/manual/postern.fish, dst: /usr/share/fish/vendor_completions.d/postern.fish}
  - {src: dist/manual/postern.zsh, dst: /usr/share/zsh/vendor-completions/_postern, packager: deb}
  - {src: dist/manual/postern.zsh, dst: /usr/share/zsh/site-functions/_postern, packager: rpm}
  - {src: LICENSE, dst: /usr/share/doc/postern/copyright}
  - {src: "*.md", dst: /usr/share/doc/postern/}
  - {src: docs, dst: /usr/share/doc/postern/docs, type: tree}
scripts:
  postinstall: packaging/after-install
  preremove: packaging/before-remove
