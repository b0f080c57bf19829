<?xml version="1.0"?>
<ruleset name="Seawall">
  <arg name="extensions" value="php"/>
  <rule ref="PSR12">
    <!-- A must-use plugin is one file, which declares its class and starts it. -->
    <exclude name="PSR1.Files.SideEffects"/>
  </rule>
</ruleset>
