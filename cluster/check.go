package cluster

import (
	"fmt"

	"github.com/soe-router/soe/cluster/internal/datadir"
	"github.com/soe-router/soe/cluster/internal/storage"
)

// Check returns an error for a mistake in cfg, as [Open] would, or for a data folder that is
// full or unusable. It locks and changes nothing, so a node may be running on that folder.
// For the same reason it does not read the Raft log.
func Check(cfg Config) error {
	cfg = cfg.withDefaults()
	if err := cfg.validate(); err != nil {
		return err
	}
	id, err := datadir.Inspect(cfg.DataDir)
	if err != nil {
		return err
	}
	if err := storage.CheckDisk(cfg.DataDir); err != nil {
		return fmt.Errorf("data folder %s: %w", cfg.DataDir, err)
	}
	if id.Format != 0 && id.Format < datadir.Format {
		cfg.Logger.Warn("the node will convert its data folder, and earlier releases will not open it afterwards; make a backup first")
	}
	return cfg.checkOwner(id)
}

// checkOwner fails if the data folder, whose identity is id, belongs to another node.
func (c Config) checkOwner(id datadir.Identity) error {
	// A node without a key has no peers that know its name. It may be renamed,
	// as happens when the name is its host's.
	if id.Name != "" && id.Name != c.Name && c.ClusterKey != "" {
		return configErrorf("Name", "data folder %s belongs to node %q, not %q; set Config.Name %s, or choose another Config.DataDir",
			c.DataDir, id.Name, c.Name, id.Name)
	}
	return nil
}
