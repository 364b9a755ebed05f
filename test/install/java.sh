#!/usr/bin/env bash
# Does what a new Java user does: runs the first example of the manual outside the checkout,
# with the jar that Maven has built here, and in a new project after an install from a clone.
# Run "mvn --file client/java package" first. The node is $SOE_BIN, or else is built.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
source "$(dirname "$0")/common.sh"
quick=(-XX:TieredStopAtLevel=1 -XX:+UseSerialGC)

# Maven gets a repository of its own, so that the install leaves nothing in the user's.
# Links to the user's other groups spare it the downloads.
borrow() {
	mkdir -p "$work/m2/$1"
	for entry in "$HOME/.m2/repository/$1"/*; do
		[[ ! -d $entry || ${entry##*/} == "$2" ]] || ln -s "$entry" "$work/m2/$1"
	done
}
borrow . io
borrow io github
borrow io/github soe-router
export MAVEN_OPTS="${quick[*]} ${MAVEN_OPTS:-} -Dmaven.repo.local=$work/m2"

git clone --quiet "file://$root" "$work/soe"
page=$work/soe/docs/reference/java.md
# A test of the client checks that this file is the first example of the page.
example=$work/soe/client/java/examples/Hello.java
IFS=: read -r group artifact version < <(grep -m1 -oE 'io\.github\.soe-router:soe-client:[0-9.]*[0-9]' "$page")

soe=${SOE_BIN:-$work/bin/soe}
[[ -n ${SOE_BIN:-} ]] || go build -C "$root" -o "$soe" ./cmd/soe
mkfifo "$work/ready"
"$soe" dev --nodes 1 --any-ports --traffic=false -o json >"$work/ready" &
started+=($!)
exec 3<"$work/ready"
cluster=$(sed '/}$/{/^[{}]/q;}' <&3 | tr -d ' \n')
field() { sed -E "s/.*\"$1\":\[?\"([^\"]*)\".*/\1/"; }
SOE_SEEDS=$(field seeds <<<"$cluster")
SOE_KEY=$(field key <<<"$cluster")
export SOE_SEEDS SOE_KEY

echo "With the jar built here"
mkdir "$work/plain"
cd "$work/plain"
cp "$example" "$root/client/java/soe-client/target/$artifact-$version.jar" "$root"/client/java/soe-client/target/lib/*.jar .
expect "$(java "${quick[@]}" -cp './*' Hello.java)" "Hello, Ada"

echo "From a clone, in a new Maven project"
read -ra install < <(grep -m1 '^mvn .* install' "$page")
(cd "$work/soe" && "${install[@]}" --batch-mode)
mkdir -p "$work/hello/src/main/java"
cd "$work/hello"
cp "$example" src/main/java
cat >pom.xml <<POM
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>com.example</groupId>
  <artifactId>hello</artifactId>
  <version>1</version>
  <properties>
    <maven.compiler.release>17</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>
  <dependencies>
    <dependency>
      <groupId>$group</groupId>
      <artifactId>$artifact</artifactId>
      <version>$version</version>
    </dependency>
  </dependencies>
</project>
POM
# The default compiler plugin of Maven 3.8 is too old for Java 17, so the goals name their versions.
plugins=org.apache.maven.plugins
mvn --batch-mode --quiet $plugins:maven-compiler-plugin:3.14.0:compile $plugins:maven-dependency-plugin:3.8.1:copy-dependencies
expect "$(java "${quick[@]}" -cp 'target/classes:target/dependency/*' Hello)" "Hello, Ada"
echo "Both work."
