<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the jars that run.sh needs. It compiles the scenario itself. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>tabletd</groupId>
  <artifactId>java-client-test</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <profiles>
    <!-- The generated client needs only Thrift. -->
    <profile>
      <id>client</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.accumulo</groupId>
          <artifactId>accumulo-proxy</artifactId>
          <version>1.10.4</version>
          <exclusions>
            <exclusion>
              <groupId>*</groupId>
              <artifactId>*</artifactId>
            </exclusion>
          </exclusions>
        </dependency>
        <dependency>
          <groupId>org.apache.thrift</groupId>
          <artifactId>libthrift</artifactId>
          <version>0.9.3-1</version>
        </dependency>
      </dependencies>
    </profile>
    <!-- The proxy with a MiniAccumuloCluster. -->
    <profile>
      <id>server</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.accumulo</groupId>
          <artifactId>accumulo-proxy</artifactId>
          <version>1.10.4</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
