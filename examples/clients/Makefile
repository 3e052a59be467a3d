# Builds the three examples. docs/languages.md shows how to run them.

.PHONY: all java go node clean
all: go java node
java: build/java/Pay.class
go: build/go/pay
node: node/node_modules/kafkajs

# Maven only gathers the jars, which spares fetching its plugins for compiling.
build/java/Pay.class: java/pom.xml java/src/main/java/Pay.java
	rm -rf build/java
	MAVEN_OPTS="$$MAVEN_OPTS -XX:TieredStopAtLevel=1" mvn --batch-mode --quiet --file java/pom.xml \
		org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies -DoutputDirectory="$(CURDIR)/build/java"
	javac -J-XX:TieredStopAtLevel=1 -cp 'build/java/*' -d build/java java/src/main/java/Pay.java

# Without optimization and debugging data, a first build is much quicker.
build/go/pay: go/go.mod go/go.sum go/pay.go
	cd go && CGO_ENABLED=0 go build -gcflags='all=-N -l -dwarf=false' -ldflags='-s -w' -o ../$@

node/node_modules/kafkajs: node/package.json
	cd node && npm install --loglevel=error --no-package-lock --ignore-scripts --no-audit --no-fund
	touch $@

clean:
	rm -rf build java/target node/node_modules
