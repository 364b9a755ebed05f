/** Interfaces as contracts: proxies, provided implementations and the JSON codec. It is not API. */
package io.github.soerouter.internal.typed;
