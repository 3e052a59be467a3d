<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- Only for gathering the jars that Fines.java needs. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>stateflows</groupId>
  <artifactId>kafka-streams-peer</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-streams</artifactId>
      <version>4.3.0</version>
    </dependency>
  </dependencies>
</project>
