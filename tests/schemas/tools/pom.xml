<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- Only for gathering Apache Avro and what it needs. The Makefile gives the version. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>stateflows</groupId>
  <artifactId>avro-check</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.avro</groupId>
      <artifactId>avro</artifactId>
      <version>${avro.version}</version>
    </dependency>
  </dependencies>
</project>
