<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- Builds nothing. It lists the jars of AWS's library for MSK, for Maven to fetch. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>tranche</groupId>
  <artifactId>test-msk</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>software.amazon.msk</groupId>
      <artifactId>aws-msk-iam-auth</artifactId>
      <version>${jars.version}</version>
    </dependency>
  </dependencies>
</project>
